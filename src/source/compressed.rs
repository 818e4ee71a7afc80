//! Reads the text of a `.jsonl.zst` file. It cannot be entered in the middle, so a decoder is kept from one batch to
//! the next, and a new one decodes its way to the position.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

pub fn is_compressed(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b".jsonl.zst")
}

pub struct Unpacker {
    input: BufReader<Input>,
    decoder: FrameDecoder,
    /// The text from `offset` on, as far as it is decoded.
    text: Vec<u8>,
    offset: u64,
    /// Why decoding stopped. The text before that is given out first.
    error: Option<String>,
}

struct Input {
    file: Arc<File>,
    offset: u64,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|length| self.offset += *length as u64)
    }
}

impl Unpacker {
    pub fn new(file: Arc<File>) -> Self {
        let input = BufReader::new(Input { file, offset: 0 });
        Self { input, decoder: FrameDecoder::new(), text: Vec::new(), offset: 0, error: None }
    }

    pub fn has_passed(&self, offset: u64) -> bool {
        self.offset > offset
    }

    /// `wanted` bytes from `offset` on, or fewer where the text ends.
    pub fn read(&mut self, offset: u64, wanted: usize) -> io::Result<Vec<u8>> {
        loop {
            let passed = offset.saturating_sub(self.offset).min(self.text.len() as u64);
            self.text.drain(..passed as usize);
            self.offset += passed;
            if self.text.len() >= wanted || self.error.is_some() || !self.decode_block()? {
                return Ok(self.text[..wanted.min(self.text.len())].to_vec());
            }
        }
    }

    /// Why the text ended early, if it did.
    pub fn error(&self) -> Option<io::Error> {
        let message = |cause| format!("its compressed data is cut off or damaged ({cause})");
        self.error.as_ref().map(|cause| io::Error::other(message(cause)))
    }

    /// `false` at the end of the file. A file can have several frames.
    fn decode_block(&mut self) -> io::Result<bool> {
        let decoded = if !self.decoder.is_finished() {
            self.decoder.decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1)).map(drop)
        } else if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        } else {
            self.decoder.reset(&mut self.input)
        };
        match decoded {
            Ok(()) => _ = self.decoder.collect_to_writer(&mut self.text)?,
            Err(error) => self.error = Some(error.to_string()),
        }
        Ok(true)
    }
}
