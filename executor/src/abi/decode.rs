//! Builds Python objects from decoded ABI values.

use blockx_evm::abi::ValueBuilder;
use num_bigint::{BigInt, BigUint};
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyList, PyString, PyTuple},
};

/// Maps ABI values to `str`, `bool`, `int`, `list` and `tuple`.
pub struct PythonValueBuilder<'py>(pub Python<'py>);

impl<'py> ValueBuilder for PythonValueBuilder<'py> {
    type Value = Bound<'py, PyAny>;

    fn build_text(&self, text: &str) -> Option<Self::Value> {
        Some(PyString::new(self.0, text).into_any())
    }

    fn build_bool(&self, value: bool) -> Option<Self::Value> {
        value.into_bound_py_any(self.0).ok()
    }

    fn build_unsigned(&self, word: &[u8; 32]) -> Option<Self::Value> {
        if word[..16] == [0; 16] {
            return u128::from_be_bytes(*word.last_chunk()?).into_bound_py_any(self.0).ok();
        }
        BigUint::from_bytes_be(word).into_bound_py_any(self.0).ok()
    }

    fn build_signed(&self, word: &[u8; 32]) -> Option<Self::Value> {
        BigInt::from_signed_bytes_be(word).into_bound_py_any(self.0).ok()
    }

    fn build_list(&self, elements: Vec<Self::Value>) -> Option<Self::Value> {
        PyList::new(self.0, elements).ok().map(Bound::into_any)
    }

    fn build_tuple(&self, members: Vec<Self::Value>) -> Option<Self::Value> {
        PyTuple::new(self.0, members).ok().map(Bound::into_any)
    }
}
