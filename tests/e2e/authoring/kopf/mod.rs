//! kopf operators, unchanged. `tests/kopf/operator.py` runs under the real kopf too.

mod side;

mod building;
mod differential;
mod gains;
mod moving;
