//! A request's path, split into segments without allocating.
//!
//! Servers disagree on whether `/a/../Login/` is `/login`, so a path is split both as it was sent
//! and as the most lenient server would. Either takes time in proportion to the path's length.

/// The most segments in a pattern. A path may have any number.
pub(super) const MAX_SEGMENTS: usize = 16;

/// A path's segments, still percent-encoded.
pub(super) struct Segments<'a> {
    /// As many as a pattern can name.
    pub(super) first: [&'a [u8]; MAX_SEGMENTS],
    pub(super) last: &'a [u8],
    pub(super) depth: usize,
    pub(super) leading_slash: bool,
    pub(super) trailing_slash: bool,
    /// Whether [`resolved`](Self::resolved) would give the same segments.
    pub(super) is_resolved: bool,
}

impl<'a> Segments<'a> {
    pub(super) const NONE: Self = Self {
        first: [&[]; MAX_SEGMENTS],
        last: &[],
        depth: 0,
        leading_slash: false,
        trailing_slash: false,
        is_resolved: true,
    };

    /// Split at each `/`, as axum and most other routers do. Empty and dot segments stay.
    /// It fills in [`NONE`](Self::NONE), since returning one would copy it.
    #[inline]
    pub(super) fn split_as_sent(&mut self, path: &'a [u8]) {
        (self.leading_slash, self.trailing_slash) = (path.starts_with(b"/"), path.ends_with(b"/"));
        let path = &path[usize::from(self.leading_slash)..];
        for piece in path.split_inclusive(|&byte| byte == b'/') {
            let segment = piece.strip_suffix(b"/").unwrap_or(piece);
            self.is_resolved &= !matches!(segment, b"" | b"." | b"..") && !segment.contains(&b'%');
            if let Some(place) = self.first.get_mut(self.depth) {
                *place = segment;
            }
            (self.last, self.depth) = (segment, self.depth + 1);
        }
    }

    /// Split at `%2F` too, with empty and dot segments resolved.
    pub(super) fn resolved(path: &'a [u8]) -> Self {
        let mut split = Self::NONE;
        // From the right, so that a `..` is met before the segment that it cancels.
        let (mut climbs, mut rest) = (0_usize, path);
        while !rest.is_empty() {
            let segment;
            (rest, segment) = split_off_last(rest);
            let mut bytes = normalise(segment);
            match [bytes.next(), bytes.next(), bytes.next()] {
                [None, ..] | [Some(b'.'), None, _] => {}
                [Some(b'.'), Some(b'.'), None] => climbs += 1,
                _ if climbs > 0 => climbs -= 1,
                _ => {
                    split.last = if split.depth == 0 { segment } else { split.last };
                    split.first[split.depth % MAX_SEGMENTS] = segment;
                    split.depth += 1;
                }
            }
        }
        split.first.rotate_left(split.depth % MAX_SEGMENTS);
        split.first.reverse();
        split
    }

    /// The last segment's end, normalised: at least `length` bytes, if it has so many.
    pub(super) fn ending(&self, length: usize) -> impl Iterator<Item = u8> + Clone {
        // A byte is spelled in three at most. A cut through an escape spoils only what comes before.
        normalise(&self.last[self.last.len().saturating_sub(3 * length)..])
    }
}

/// What stands before the last slash, plain or encoded, and what follows it.
fn split_off_last(path: &[u8]) -> (&[u8], &[u8]) {
    for end in (1..=path.len()).rev() {
        if let [before @ .., b'/'] | [before @ .., b'%', b'2', b'f' | b'F'] = &path[..end] {
            return (before, &path[end..]);
        }
    }
    (&[], path)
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

/// Percent-decodes and lowers the case.
pub(super) fn normalise(mut text: &[u8]) -> impl Iterator<Item = u8> + Clone {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    std::iter::from_fn(move || {
        let (mut byte, mut width) = (*text.first()?, 1);
        if let [b'%', high, low, ..] = *text
            && let Some((high, low)) = digit(high).zip(digit(low))
        {
            (byte, width) = ((high << 4 | low) as u8, 3);
        }
        text = &text[width..];
        Some(byte.to_ascii_lowercase())
    })
}
