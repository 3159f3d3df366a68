mod files;
mod meanings;
mod metadata;
mod recurrent;
mod spellings;
mod support;
mod versions;
