//! Path patterns, matched without allocating.
//!
//! Servers disagree on whether `/a/../Login/` is `/login`, so a path has two readings: as it was
//! sent, and normalised as far as any server would. The policy holds a request to both.

/// The most segments in a pattern. A path may have any number.
const MAX_SEGMENTS: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    segments: Vec<Segment>,
    /// Ends in `**`.
    open_ended: bool,
    trailing_slash: bool,
}

#[derive(Clone, Debug)]
enum Segment {
    Any,
    Text { written: String, normalised: Vec<u8> },
}

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let refuse = |cause: &str| {
            Err(format!(
                "{text:?} {cause}; write a path as \"/login\", \"/users/*/posts\" or \"/api/**\""
            ))
        };
        if !text.starts_with('/') {
            return refuse("does not start with /");
        }
        if text.contains(['?', '#']) || text.contains(char::is_whitespace) {
            return refuse("holds a query, a fragment or a space");
        }
        let mut segments = Vec::new();
        let mut open_ended = false;
        for written in text.split('/').filter(|segment| !segment.is_empty()) {
            if open_ended {
                return refuse("goes on after **");
            }
            let parameter = written.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            let parameter = parameter.filter(|name| !name.contains(['{', '}']));
            if written == "**" || parameter.is_some_and(|name| name.starts_with('*')) {
                open_ended = true;
            } else if written == "*" || parameter.is_some() {
                segments.push(Segment::Any);
            } else if written.contains(['*', '{', '}']) || written.starts_with(':') {
                return refuse("has a wildcard that is not a whole segment of * or **");
            } else {
                let normalised: Vec<u8> = normalise(written.as_bytes()).collect();
                if normalised.contains(&b'/') || normalised == b"." || normalised == b".." {
                    return refuse("holds a dot segment or an encoded /");
                }
                segments.push(Segment::Text { written: written.to_owned(), normalised });
            }
        }
        if segments.len() > MAX_SEGMENTS {
            return refuse(&format!("has more than {MAX_SEGMENTS} segments"));
        }
        Ok(Self { segments, open_ended, trailing_slash: text.ends_with('/') })
    }

    pub(super) fn matches_as_sent(&self, path: &str) -> bool {
        let mut sent = path.as_bytes().split(|&byte| byte == b'/').skip(1);
        let start_matches = self.segments.iter().all(|segment| match (segment, sent.next()) {
            (_, None) => false,
            (Segment::Any, Some(sent)) => !sent.is_empty(),
            // Clients have to encode what is not ASCII.
            (Segment::Text { written, normalised }, Some(sent)) => {
                written.as_bytes() == sent
                    || (!written.is_ascii() && normalise(sent).eq(normalised.iter().copied()))
            }
        });
        start_matches && (self.open_ended || sent.eq(self.trailing_slash.then_some(&b""[..])))
    }

    pub(super) fn matches_normalised(&self, path: &Normalised<'_>) -> bool {
        self.fits_depth(path.depth)
            && self.segments.iter().zip(path.segments).all(|(segment, sent)| match segment {
                Segment::Any => true,
                Segment::Text { normalised, .. } => normalise(sent).eq(normalised.iter().copied()),
            })
    }

    /// Whether every path that `other` matches is matched by this one too.
    pub(super) fn covers(&self, other: &Self) -> bool {
        (self.open_ended || !other.open_ended)
            && self.fits_depth(other.segments.len())
            && self.segments.iter().zip(&other.segments).all(|pair| match pair {
                (Segment::Any, _) => true,
                (Segment::Text { normalised: a, .. }, Segment::Text { normalised: b, .. }) => {
                    a == b
                }
                (Segment::Text { .. }, Segment::Any) => false,
            })
    }

    fn fits_depth(&self, depth: usize) -> bool {
        depth == self.segments.len() || (self.open_ended && depth > self.segments.len())
    }
}

/// The path of a request target: no scheme, host, query or fragment.
pub(super) fn path_of(target: &str) -> &str {
    let end = target.bytes().position(|byte| matches!(byte, b'?' | b'#'));
    let target = &target[..end.unwrap_or(target.len())];
    if target.starts_with('/') {
        return target;
    }
    match target.split_once("://") {
        Some((_, rest)) => rest.find('/').map_or("/", |start| &rest[start..]),
        None => target,
    }
}

/// A path's first segments, with empty and dot segments resolved. They are still encoded.
pub(super) struct Normalised<'a> {
    segments: [&'a [u8]; MAX_SEGMENTS],
    depth: usize,
}

impl<'a> Normalised<'a> {
    pub(super) fn new(path: &'a str) -> Self {
        let mut resolved = Self { segments: [&[]; MAX_SEGMENTS], depth: 0 };
        let path = path.as_bytes();
        let (mut start, mut at) = (0, 0);
        while let Some((byte, width)) = decode_first(&path[at..]) {
            if byte == b'/' {
                resolved.push(&path[start..at]);
                start = at + width;
            }
            at += width;
        }
        resolved.push(&path[start..]);
        resolved
    }

    fn push(&mut self, segment: &'a [u8]) {
        let mut bytes = normalise(segment);
        match [bytes.next(), bytes.next(), bytes.next()] {
            [None, ..] | [Some(b'.'), None, _] => {}
            [Some(b'.'), Some(b'.'), None] => self.depth = self.depth.saturating_sub(1),
            _ => {
                if let Some(place) = self.segments.get_mut(self.depth) {
                    *place = segment;
                }
                self.depth += 1;
            }
        }
    }
}

/// Percent-decodes and lowers the case.
fn normalise(mut text: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let (byte, width) = decode_first(text)?;
        text = &text[width..];
        Some(byte.to_ascii_lowercase())
    })
}

/// The first byte that `text` stands for, and how many bytes spell it.
fn decode_first(text: &[u8]) -> Option<(u8, usize)> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    if let [b'%', high, low, ..] = *text
        && let Some((high, low)) = digit(high).zip(digit(low))
    {
        return Some(((high << 4 | low) as u8, 3));
    }
    text.first().map(|&byte| (byte, 1))
}
