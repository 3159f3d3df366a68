mod models;
mod patches;
mod toy;
