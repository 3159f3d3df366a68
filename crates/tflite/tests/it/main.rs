mod files;
mod meanings;
mod metadata;
mod recurrent;
mod selections;
mod support;
mod versions;
