//! Text that is compressed once and then spliced into many gzip bodies.

use std::{io::Write, sync::OnceLock};

use flate2::{Compression, Crc, write::DeflateEncoder};

const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const LAST_EMPTY_BLOCK: [u8; 2] = [3, 0];
/// Shorter text is not worth setting up a compressor for.
const LEAST_COMPRESSED_BYTES: u16 = 128;

#[derive(Debug, Default)]
pub struct GzipPart {
    text: String,
    deflated: OnceLock<(Vec<u8>, Crc)>,
}

impl GzipPart {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), deflated: OnceLock::new() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Deflate blocks that end on a byte and refer to nothing before them, so that any piece may follow any other.
    fn deflated(&self) -> &(Vec<u8>, Crc) {
        self.deflated.get_or_init(|| {
            let mut crc = Crc::new();
            crc.update(self.text.as_bytes());
            let blocks = match u16::try_from(self.text.len()) {
                Ok(length @ ..LEAST_COMPRESSED_BYTES) => {
                    [&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), self.text.as_bytes()].concat()
                }
                _ => {
                    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(3));
                    // Writing to memory cannot fail.
                    let _ = encoder.write_all(self.text.as_bytes()).and_then(|()| encoder.flush());
                    encoder.get_ref().clone()
                }
            };
            (blocks, crc)
        })
    }

    /// The pieces' text, joined, as one gzip member.
    pub fn gzip<'a>(pieces: impl Iterator<Item = &'a Self> + Clone) -> Vec<u8> {
        let mut body = Vec::with_capacity(pieces.clone().map(|piece| piece.deflated().0.len()).sum::<usize>() + 20);
        let mut whole = Crc::new();
        body.extend(GZIP_HEADER);
        for (blocks, crc) in pieces.map(Self::deflated) {
            body.extend_from_slice(blocks);
            whole.combine(crc);
        }
        body.extend(LAST_EMPTY_BLOCK);
        body.extend([whole.sum(), whole.amount()].into_iter().flat_map(u32::to_le_bytes));
        body
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn spliced_pieces_are_one_gzip_member() {
        let texts = ["[".to_owned(), "long ".repeat(40_000), String::new(), ",".into(), "zoë ".repeat(50)];
        let pieces = texts.clone().map(GzipPart::new);
        let mut inflated = String::new();
        flate2::read::GzDecoder::new(&GzipPart::gzip(pieces.iter())[..]).read_to_string(&mut inflated).unwrap();
        assert_eq!(inflated, texts.concat());
    }
}
