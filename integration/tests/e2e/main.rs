//! End-to-end tests, a module for each topic. `integration/lab test [FILTER...]` runs them.
mod packages;
