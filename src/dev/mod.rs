//! Help for tests and fuzzers. None of it is in the product.

#[cfg(all(test, feature = "cli"))]
pub mod fakes;
#[cfg(feature = "_fuzzing")]
pub mod fuzzing;
#[cfg(test)]
pub mod testing;
