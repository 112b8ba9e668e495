//! Rollouts in steps, and the guard on deletions.

mod setup;

mod guard;
mod judging;
mod lifecycle;
mod steps;
