//! Python's values as a policy's clients and addresses.

use std::borrow::Cow;
use std::net::IpAddr;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use ratecell::http::ClientKey;
use ratecell::policy::Client;

use crate::arguments::{Key, packed_address};

/// The lengths of the IPv4 and the IPv6 prefixes whose addresses are one client.
pub(crate) type Grouping = (u8, u8);

/// Owns what a [`Client`] borrows.
pub(crate) enum Who<'a> {
    Name(Cow<'a, [u8]>),
    Address(IpAddr),
}

impl<'a> Who<'a> {
    /// Text is always a name, or a client could pose as an address on the allow list.
    #[inline]
    pub(crate) fn new(client: &'a Bound<'_, PyAny>) -> PyResult<Self> {
        match Key::new(client) {
            Ok(Key::Bytes(name)) => Ok(Self::Name(name)),
            Ok(Key::Number(number)) => Ok(Self::Name(number.to_string().into_bytes().into())),
            Ok(Key::Address(address)) => Ok(Self::Address(address)),
            Err(error) if !error.is_instance_of::<PyTypeError>(client.py()) => Err(error),
            _ => Err(PyTypeError::new_err(format!(
                "a client is a str, bytes, an int or one IP address, not {}; to refuse a network, \
                 put it on the policy's deny list",
                client.get_type().name()?
            ))),
        }
    }

    /// For an operator's call, which must not succeed on a name when an address was meant.
    pub(crate) fn unambiguous(client: &'a Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(text) = client.cast::<PyString>()
            && let text = text.to_string_lossy()
            && text.split('/').next().is_some_and(|it| it.trim().parse::<IpAddr>().is_ok())
        {
            return Err(PyValueError::new_err(format!(
                "{text:?} could be an address or a name; pass one address from `ipaddress`, or a \
                 name as bytes"
            )));
        }
        Self::new(client)
    }

    #[inline]
    pub(crate) fn client(&self, (v4_bits, v6_bits): Grouping) -> Client<'_> {
        match self {
            Self::Name(name) => Client::name(name),
            Self::Address(address) => Client::grouped(*address, v4_bits, v6_bits),
        }
    }

    pub(crate) fn into_key(self) -> ClientKey {
        match self {
            Self::Name(name) => name.into_owned().into(),
            Self::Address(address) => address.into(),
        }
    }
}

/// Text as a socket gives it, which may end in a zone, or an address from `ipaddress`.
pub(crate) fn address(value: &Bound<'_, PyAny>) -> PyResult<IpAddr> {
    let address = match value.cast::<PyString>() {
        Ok(text) => parse_address(&text.to_string_lossy()),
        Err(_) => packed_address(value)?,
    };
    address.ok_or_else(|| PyValueError::new_err(format!("{value:?} is not an IP address")))
}

pub(crate) fn parse_address(text: &str) -> Option<IpAddr> {
    text.split('%').next()?.parse().ok()
}
