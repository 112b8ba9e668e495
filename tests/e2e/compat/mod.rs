//! What a release promised still works. `tests/compat/README.md` says what may change there.

mod release;

mod records;
mod records_1_1;
mod surface;
mod witness;
mod witness_1_1;
