mod layers;
mod partial_order;
