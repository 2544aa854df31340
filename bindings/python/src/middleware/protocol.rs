//! ASGI's scope and WSGI's environ as a request of the `http` crate, and headers in both directions.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use ratecell::http::RateLimitLayer;

use crate::policy::client::parse_address;

/// What a client must encode in a path: all but the slash and RFC 3986's `pchar`.
const ENCODED: &AsciiSet = &{
    let (mut set, mut plain) = (NON_ALPHANUMERIC.remove(b'/'), b"-._~!$&'()*+,;=:@".as_slice());
    while let [byte, rest @ ..] = plain {
        (set, plain) = (set.remove(*byte), rest);
    }
    set
};

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Asgi,
    Wsgi,
}

/// The request, or the status with which a Rust server would have refused to read it.
pub(super) type Parsed = Result<Request<()>, StatusCode>;

impl Protocol {
    pub(super) fn request(
        self,
        call: &Bound<'_, PyDict>,
        layer: &RateLimitLayer,
    ) -> PyResult<Parsed> {
        match self {
            Self::Asgi => of_scope(call, Headers::for_layer(layer)),
            Self::Wsgi => of_environ(call, Headers::for_layer(layer)),
        }
    }

    /// Appends `headers` to `list`, as pairs of this protocol's strings.
    pub(super) fn append(self, list: &Bound<'_, PyList>, headers: &HeaderMap) -> PyResult<()> {
        headers.iter().try_for_each(|(name, value)| match self {
            Self::Asgi => list.append((name.as_str().as_bytes(), value.as_bytes())),
            Self::Wsgi => list.append((name.as_str(), String::from_utf8_lossy(value.as_bytes()))),
        })
    }
}

fn of_scope(scope: &Bound<'_, PyDict>, mut headers: Headers<'_>) -> PyResult<Parsed> {
    let py = scope.py();
    let text = |name| Ok::<_, PyErr>(scope.get_item(name)?.and_then(|it| it.cast_into().ok()));
    let [path, root]: [Option<Bound<'_, PyString>>; 2] =
        [text(intern!(py, "path"))?, text(intern!(py, "root_path"))?];
    let [path, root] =
        [&path, &root].map(|it| it.as_ref().map_or("".into(), |it| it.to_string_lossy()));
    // Frameworks route by what follows the root, if the path begins with it.
    let in_app = path.strip_prefix(&*root).filter(|rest| rest.is_empty() || rest.starts_with('/'));

    let peer = match scope.get_item(intern!(py, "client"))?.filter(|it| !it.is_none()) {
        Some(client) => peer(&bytes_of(&item(&client, 0)?)?),
        None => None,
    };
    if let Some(lines) = scope.get_item(intern!(py, "headers"))? {
        for line in lines.try_iter()? {
            let line = line?;
            headers.add(bytes_of(&item(&line, 0)?)?.iter().copied(), || item(&line, 1))?;
        }
    }
    // A WebSocket's scope names no method.
    let method = scope.get_item(intern!(py, "method"))?;
    let method = method.as_ref().map_or(Ok(b"GET".into()), bytes_of)?;
    Ok(assemble(&method, in_app.unwrap_or(&path).as_bytes(), headers.map, peer))
}

fn of_environ(environ: &Bound<'_, PyDict>, mut headers: Headers<'_>) -> PyResult<Parsed> {
    let (mut method, mut path, mut address) = (Vec::new(), Vec::new(), None);
    for (name, value) in environ {
        let name = bytes_of(&name)?;
        let header = match &*name {
            b"CONTENT_TYPE" => Some(&*name),
            _ => name.strip_prefix(b"HTTP_"),
        };
        match (header, &*name) {
            (Some(header), _) => {
                let header = header.iter().map(|&byte| if byte == b'_' { b'-' } else { byte });
                headers.add(header, || Ok(value))?;
            }
            (_, b"REQUEST_METHOD") => method = bytes_of(&value)?.into(),
            (_, b"PATH_INFO") => path = bytes_of(&value)?.into(),
            (_, b"REMOTE_ADDR") if !value.is_none() => address = peer(&bytes_of(&value)?),
            _ => {}
        }
    }
    Ok(assemble(&method, &path, headers.map, address))
}

/// A pair may be a list, but a tuple is usual and much quicker to read.
pub(super) fn item<'py>(pair: &Bound<'py, PyAny>, index: usize) -> PyResult<Bound<'py, PyAny>> {
    match pair.cast_exact::<PyTuple>() {
        Ok(tuple) => tuple.get_item(index),
        Err(_) => pair.get_item(index),
    }
}

/// The bytes that were sent. WSGI gives each as one character.
pub(super) fn bytes_of<'a>(value: &'a Bound<'_, PyAny>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Ok(bytes.as_bytes().into());
    }
    Ok(match value.cast::<PyString>()?.to_string_lossy() {
        Cow::Borrowed(text) if text.is_ascii() => text.as_bytes().into(),
        text => text.chars().map(|it| u8::try_from(it).unwrap_or(b'?')).collect(),
    })
}

fn peer(host: &[u8]) -> Option<IpAddr> {
    match host {
        // What Starlette's and FastAPI's `TestClient` give in place of an address.
        b"testclient" => Some(Ipv4Addr::LOCALHOST.into()),
        _ => parse_address(str::from_utf8(host).ok()?),
    }
}

/// The headers of one request that the layer reads.
struct Headers<'a> {
    layer: &'a RateLimitLayer,
    map: HeaderMap,
    /// The name at hand, as HTTP/2 would spell it.
    name: String,
}

impl<'a> Headers<'a> {
    fn for_layer(layer: &'a RateLimitLayer) -> Self {
        Self { layer, map: HeaderMap::new(), name: String::with_capacity(32) }
    }

    fn add<'py>(
        &mut self,
        name: impl Iterator<Item = u8>,
        value: impl FnOnce() -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        self.name.clear();
        self.name.extend(name.map(|byte| char::from(byte.to_ascii_lowercase())));
        if !self.layer.reads_header(&self.name) {
            return Ok(());
        }
        // Python's servers let control characters through. Dropping such a line would let a client
        // erase what a proxy has appended to it, so only those characters are replaced.
        let mend = |&byte: &u8| if byte.is_ascii_control() && byte != b'\t' { b'?' } else { byte };
        let value = Vec::from_iter(bytes_of(&value()?)?.iter().map(mend));
        self.map.append(
            HeaderName::try_from(&self.name).expect("the layer reads only valid names"),
            HeaderValue::try_from(value).expect("all other bytes are valid"),
        );
        Ok(())
    }
}

/// `path` has been decoded, and is what the application routes by.
fn assemble(method: &[u8], path: &[u8], headers: HeaderMap, peer: Option<IpAddr>) -> Parsed {
    let mut target = String::from(if path.starts_with(b"/") { "" } else { "/" });
    target.extend(percent_encode(path, ENCODED));
    let mut request = Request::new(());
    // Werkzeug and Django take `post` for `POST`.
    *request.method_mut() =
        Method::from_bytes(&method.to_ascii_uppercase()).map_err(|_| StatusCode::BAD_REQUEST)?;
    *request.uri_mut() = target.try_into().map_err(|_| StatusCode::URI_TOO_LONG)?;
    *request.headers_mut() = headers;
    if let Some(peer) = peer {
        request.extensions_mut().insert(SocketAddr::new(peer, 0));
    }
    Ok(request)
}
