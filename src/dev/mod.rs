//! Help for tests and fuzzers. None of it is in the product.

#[cfg(feature = "_fuzzing")]
pub mod fuzzing;
#[cfg(test)]
pub mod testing;
