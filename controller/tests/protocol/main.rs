//! The protocol, without a cluster: the controller's and the agent's real decisions, in a world that can go wrong.

mod fleet;
mod model;
mod world;
