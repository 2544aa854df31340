//! A rule's path, and whether a request's path matches it.

use super::path::{MAX_SEGMENTS, Segments, normalise};

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    /// `None` stands for any segment.
    pub(super) segments: Vec<Option<Literal>>,
    /// The `.png` of a final `*.png`. The path's last segment ends in it.
    pub(super) extension: Option<Literal>,
    /// Has a `**`, so a path may be deeper.
    open_ended: bool,
    trailing_slash: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Literal {
    written: String,
    pub(super) normalised: Vec<u8>,
}

impl Literal {
    fn new(written: &str) -> Result<Self, &'static str> {
        let normalised: Vec<u8> = normalise(written.as_bytes()).collect();
        if written.contains(['*', '{', '}']) || written.starts_with(':') {
            Err("has a wildcard that is not *, ** or a final *.extension")
        } else if normalised.contains(&b'/') || normalised == b"." || normalised == b".." {
            Err("holds a dot segment or an encoded /")
        } else {
            Ok(Self { written: written.to_owned(), normalised })
        }
    }

    /// Clients have to encode what is not ASCII, so such text has no one spelling.
    fn is_spelled(&self, as_written: impl FnOnce(&[u8]) -> bool) -> bool {
        as_written(self.written.as_bytes()) || !self.written.is_ascii()
    }
}

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        Self::read(text).map_err(|cause| {
            format!(
                "{text:?} {cause}; write a path as \"/login\", \"/users/*/posts\", \"/api/**\" or \
                 \"*.png\""
            )
        })
    }

    fn read(text: &str) -> Result<Self, String> {
        let is_bare_extension = text.starts_with("*.") && !text.contains('/');
        if !text.starts_with('/') && !is_bare_extension {
            return Err("does not start with /".into());
        }
        if text.contains(['?', '#']) || text.contains(char::is_whitespace) {
            return Err("holds a query, a fragment or a space".into());
        }
        let (mut segments, mut extension, mut open_ended) = (Vec::new(), None, is_bare_extension);
        for written in text.split('/').filter(|segment| !segment.is_empty()) {
            let parameter = written.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            let parameter = parameter.filter(|name| !name.contains(['{', '}']));
            if extension.is_some() {
                return Err("goes on after an extension".into());
            } else if written.starts_with("*.") {
                extension = Some(Literal::new(&written[1..])?);
                segments.push(None);
            } else if open_ended {
                return Err("goes on after **".into());
            } else if written == "**" || parameter.is_some_and(|name| name.starts_with('*')) {
                open_ended = true;
            } else if written == "*" || parameter.is_some() {
                segments.push(None);
            } else {
                segments.push(Some(Literal::new(written)?));
            }
        }
        if segments.len() > MAX_SEGMENTS {
            return Err(format!("has more than {MAX_SEGMENTS} segments"));
        }
        Ok(Self { segments, extension, open_ended, trailing_slash: text.ends_with('/') })
    }

    /// Whatever the case, the percent-encoding and the slash at the end.
    #[inline]
    pub(super) fn matches(&self, path: &Segments<'_>) -> bool {
        let is = |own: &Literal, sent| normalise(sent).eq(own.normalised.iter().copied());
        self.fits_depth(path.depth)
            && self.literals(path).all(|(own, sent)| is(own, sent))
            && self.extension.as_ref().is_none_or(|Literal { normalised, .. }| {
                let ending = path.ending(normalised.len());
                let before = ending.clone().count().saturating_sub(normalised.len());
                ending.skip(before).eq(normalised.iter().copied())
            })
    }

    /// Whether a path that [`matches`](Self::matches) is also spelled as the pattern is.
    pub(super) fn is_spelled_as(&self, path: &Segments<'_>) -> bool {
        let ends_anyhow = self.open_ended && self.extension.is_none();
        (path.leading_slash || self.segments.is_empty())
            && (ends_anyhow || path.trailing_slash == self.trailing_slash)
            && self.literals(path).all(|(own, sent)| own.is_spelled(|written| written == sent))
            && (self.extension.iter()).all(|own| own.is_spelled(|end| path.last.ends_with(end)))
    }

    fn literals<'a>(&self, path: &Segments<'a>) -> impl Iterator<Item = (&Literal, &'a [u8])> {
        self.segments.iter().zip(&path.first).filter_map(|(own, &sent)| Some((own.as_ref()?, sent)))
    }

    /// Whether every path that `other` matches is matched by this one too.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let named_end = other.segments.last().and_then(Option::as_ref);
        let end = other.extension.as_ref().or(named_end.filter(|_| !other.open_ended));
        (self.open_ended || !other.open_ended)
            && self.fits_depth(other.segments.len())
            && self.segments.iter().zip(&other.segments).all(|pair| match pair {
                (None, _) => true,
                (Some(own), theirs) => {
                    theirs.as_ref().is_some_and(|theirs| own.normalised == theirs.normalised)
                }
            })
            && (self.extension.iter())
                .all(|own| end.is_some_and(|end| end.normalised.ends_with(&own.normalised)))
    }

    fn fits_depth(&self, depth: usize) -> bool {
        depth == self.segments.len() || (self.open_ended && depth > self.segments.len())
    }
}
