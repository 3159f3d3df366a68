mod effects;
mod extract;
mod models;
mod quantize;
mod round_trips;
mod signatures;
mod split;
mod state;
