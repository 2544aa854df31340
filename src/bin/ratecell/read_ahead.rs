//! Reads on a second thread. Copying a log out of the kernel takes up to half of a replay's time.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use crate::progress::Progress;

const CHUNK: usize = 1 << 17;
const CHUNKS_AHEAD: usize = 4;

pub struct ReadAhead<'a> {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    progress: &'a Progress,
}

impl<'a> ReadAhead<'a> {
    /// The thread ends with the input, or after its next chunk once this is dropped.
    pub fn new(mut input: impl Read + Send + 'static, progress: &'a Progress) -> io::Result<Self> {
        let (sender, chunks) = sync_channel(CHUNKS_AHEAD);
        let spawned = thread::Builder::new().spawn(move || {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK);
                let result = input.by_ref().take(CHUNK as u64).read_to_end(&mut chunk);
                let is_last = !matches!(result, Ok(CHUNK));
                if sender.send(result.map(|_| chunk)).is_err() || is_last {
                    return;
                }
            }
        });
        spawned.map_err(|cause| {
            io::Error::other(format!("out of memory or of threads to read it with ({cause})"))
        })?;
        Ok(Self { chunks, current: Cursor::default(), progress })
    }
}

impl Read for ReadAhead<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Ok(chunk) = self.chunks.recv()
        {
            self.current = Cursor::new(chunk?);
        }
        self.current.read(buffer).inspect(|&count| self.progress.advance(count as u64))
    }
}
