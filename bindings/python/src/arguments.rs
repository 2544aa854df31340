//! Python's values as the crate's, and the crate's errors as Python's.

use std::borrow::Cow;
use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use pyo3::exceptions::{PyMemoryError, PyOSError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyList, PyString, PyTuple};
use ratecell::ErrorKind;
use ratecell::key::KeyWriter;

use crate::daemons;

/// Writes what the equal Rust value does, so that both name one budget.
pub(crate) enum Key<'a> {
    Bytes(Cow<'a, [u8]>),
    Number(i128),
    Address(IpAddr),
    Tuple(Vec<Key<'static>>),
}

impl ratecell::Key for Key<'_> {
    #[inline(always)]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        match self {
            Self::Bytes(bytes) => bytes.write_key(out),
            Self::Number(number) => number.write_key(out),
            Self::Address(address) => address.write_key(out),
            Self::Tuple(fields) => write_fields(fields, out),
        }
    }
}

#[inline(never)]
fn write_fields(fields: &[Key<'_>], out: &mut KeyWriter<'_>) {
    fields.iter().for_each(|field| ratecell::Key::write_key(field, out));
}

/// The usual key, which is read in place.
#[inline(always)]
pub(crate) fn plain_text<'a>(key: &'a Bound<'_, PyAny>) -> Option<&'a str> {
    key.cast_exact::<PyString>().ok()?.to_str().ok()
}

impl<'a> Key<'a> {
    pub(crate) fn new(key: &'a Bound<'_, PyAny>) -> PyResult<Self> {
        if let Some(text) = plain_text(key) {
            return Ok(Self::Bytes(text.as_bytes().into()));
        }
        let Ok(tuple) = key.cast::<PyTuple>() else { return Self::field(key) };
        let fields = tuple.iter().map(|field| Key::field(&field).map(Key::into_owned));
        fields.collect::<PyResult<_>>().map(Self::Tuple)
    }

    fn field(key: &'a Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(number) = key.cast::<PyInt>() {
            // The stable ABI reads a wide number in several calls.
            let narrow = number.extract::<i64>().map(i128::from);
            let too_wide = |_| PyValueError::new_err("a key must fit a signed 128-bit number");
            narrow.or_else(|_| number.extract()).map(Self::Number).map_err(too_wide)
        } else if let Ok(text) = key.cast::<PyString>() {
            text_as_key(text).map(Self::Bytes)
        } else if let Ok(bytes) = key.cast::<PyBytes>() {
            Ok(Self::Bytes(bytes.as_bytes().into()))
        } else if let Some(address) = packed_address(key)? {
            Ok(Self::Address(address))
        } else {
            Err(PyTypeError::new_err(format!(
                "a key is a str, bytes, an int, an IP address or a flat tuple of those, not {}",
                key.get_type().name()?
            )))
        }
    }

    fn into_owned(self) -> Key<'static> {
        match self {
            Self::Bytes(bytes) => Key::Bytes(bytes.into_owned().into()),
            Self::Number(number) => Key::Number(number),
            Self::Address(address) => Key::Address(address),
            Self::Tuple(fields) => Key::Tuple(fields),
        }
    }
}

/// A client can put half a surrogate pair into JSON. That is a key like any other.
pub(crate) fn text_as_key<'a>(text: &'a Bound<'_, PyString>) -> PyResult<Cow<'a, [u8]>> {
    match text.to_str() {
        Ok(text) => Ok(text.as_bytes().into()),
        Err(_) => {
            text.call_method1("encode", ("utf-8", "surrogatepass"))?.extract().map(Cow::Owned)
        }
    }
}

/// `None` unless it is an address from `ipaddress`.
pub(crate) fn packed_address(value: &Bound<'_, PyAny>) -> PyResult<Option<IpAddr>> {
    let packed = daemons::attribute(value, intern!(value.py(), "packed"))?;
    let bytes = packed.as_ref().and_then(|it| Some(it.cast::<PyBytes>().ok()?.as_bytes()));
    Ok(bytes.and_then(|bytes| {
        let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    }))
}

/// A cost or a capacity. One past 64 bits is merely too large, like any other above the limit.
#[inline]
pub(crate) fn whole_number(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    value.extract().or_else(|error| match value.cast::<PyInt>() {
        Ok(number) if number.lt(0)? => Err(PyValueError::new_err("it must not be negative")),
        Ok(_) => Ok(u64::MAX),
        Err(_) => Err(error),
    })
}

/// The costs of a request to `limits` limits: a list or a tuple with one for each, or one for all.
pub(crate) fn costs_for_each(cost: &Bound<'_, PyAny>, limits: usize) -> PyResult<Vec<u64>> {
    if !cost.is_instance_of::<PyList>() && !cost.is_instance_of::<PyTuple>() {
        return Ok(vec![whole_number(cost)?; limits]);
    }
    let costs = cost.try_iter()?.map(|each| whole_number(&each?));
    one_for_each("cost", costs.collect::<PyResult<_>>()?, limits)
}

pub(crate) fn one_for_each<T>(what: &str, given: Vec<T>, limits: usize) -> PyResult<Vec<T>> {
    if given.len() == limits {
        return Ok(given);
    }
    Err(PyValueError::new_err(format!(
        "there must be one {what} for each of the {limits} limits, and the list has {}",
        given.len()
    )))
}

pub(crate) fn billing_day(value: &Bound<'_, PyAny>) -> PyResult<u8> {
    match whole_number(value)? {
        day @ 1..=31 => Ok(day as u8),
        _ => Err(PyValueError::new_err(format!("a billing day is from 1 to 31, not {value}"))),
    }
}

/// Saturates.
pub(crate) fn duration(seconds: f64) -> PyResult<Duration> {
    if seconds >= 0.0 {
        return Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    Err(PyValueError::new_err(format!("{seconds} is not a number of seconds from 0")))
}

pub(crate) fn exception(error: ratecell::Error) -> PyErr {
    let message = error.to_string();
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    match (error.kind(), cause.and_then(io::Error::raw_os_error)) {
        (ErrorKind::Setting | ErrorKind::Syntax | ErrorKind::Mismatch, _) => {
            PyValueError::new_err(message)
        }
        (ErrorKind::Memory, _) => PyMemoryError::new_err(message),
        // Python picks the subclass, such as `PermissionError`, by this number.
        (_, Some(number)) => PyOSError::new_err((number, message)),
        (_, None) => PyOSError::new_err(message),
    }
}
