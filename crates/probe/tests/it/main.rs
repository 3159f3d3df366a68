mod costs;
mod fake;
mod profiles;
mod support;
