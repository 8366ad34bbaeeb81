//! Text that is compressed once and then spliced into many gzip bodies.

use std::{
    io::Write,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use flate2::{Compression, Crc, write::DeflateEncoder};

const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const LAST_EMPTY_BLOCK: [u8; 2] = [3, 0];
/// Shorter text is not worth setting up a compressor for.
const LEAST_COMPRESSED_BYTES: u16 = 128;
/// Smaller parts are joined, since a write costs far more than the bytes in it.
const LEAST_SHARED_BYTES: usize = 32 << 10;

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
        let mut crc = Crc::new();
        pieces.clone().for_each(|piece| crc.combine(&piece.deflated().1));
        let blocks = pieces.map(|piece| &piece.deflated().0[..]);
        [&GZIP_HEADER[..]].into_iter().chain(blocks).chain([&trailer(&crc)[..]]).collect::<Vec<_>>().concat()
    }
}

fn trailer(crc: &Crc) -> Vec<u8> {
    [&LAST_EMPTY_BLOCK[..], &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat()
}

/// The middle of any number of bodies, plain or compressed. Large parts are shared, not copied.
pub struct Spliced {
    pieces: Vec<Bytes>,
    /// `None` for plain text.
    crc: Option<Crc>,
    own_bytes: usize,
}

struct Encoded(Arc<GzipPart>, bool);

impl AsRef<[u8]> for Encoded {
    fn as_ref(&self) -> &[u8] {
        let Self(part, is_compressed) = self;
        if *is_compressed { &part.deflated().0 } else { part.text.as_bytes() }
    }
}

impl Spliced {
    pub fn new(parts: Vec<Arc<GzipPart>>, gzip: bool) -> Self {
        let mut spliced = Self { pieces: Vec::new(), crc: gzip.then(Crc::new), own_bytes: 0 };
        let mut small = Vec::new();
        for part in parts {
            if let Some(crc) = &mut spliced.crc {
                crc.combine(&part.deflated().1);
            }
            let (is_own, encoded) = (Arc::strong_count(&part) == 1, Encoded(part, gzip));
            let bytes = encoded.as_ref();
            if bytes.len() < LEAST_SHARED_BYTES {
                small.extend_from_slice(bytes);
                spliced.own_bytes += bytes.len();
            } else {
                spliced.own_bytes += if is_own { encoded.0.text.len() } else { 0 };
                spliced.pieces.extend([std::mem::take(&mut small).into(), Bytes::from_owner(encoded)]);
            }
        }
        spliced.pieces.push(small.into());
        spliced
    }

    /// The memory that nothing else holds.
    pub fn own_bytes(&self) -> usize {
        self.own_bytes
    }

    /// A whole body, in pieces that are to be sent one after the other.
    pub fn between(&self, opening: &str, ending: &str) -> Vec<Bytes> {
        let (first, last) = match &self.crc {
            None => (opening.as_bytes().to_vec(), ending.as_bytes().to_vec()),
            Some(middle) => {
                let (opening, ending, mut crc) = (GzipPart::new(opening), GzipPart::new(ending), Crc::new());
                [&opening.deflated().1, middle, &ending.deflated().1].into_iter().for_each(|part| crc.combine(part));
                (
                    [&GZIP_HEADER[..], &opening.deflated().0].concat(),
                    [&ending.deflated().0[..], &trailer(&crc)].concat(),
                )
            }
        };
        let pieces = [first.into()].into_iter().chain(self.pieces.iter().cloned()).chain([last.into()]);
        pieces.filter(|piece: &Bytes| !piece.is_empty()).collect()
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

    #[test]
    fn a_body_is_its_parts_in_order_whether_they_are_shared_or_copied() {
        let mut rng = fastrand::Rng::with_seed(1);
        let texts =
            [10, 100_000, 0, 300, 70_000, 70_000].map(|n| String::from_iter((0..n).map(|_| rng.alphanumeric())));
        let parts = texts.clone().map(|text| Arc::new(GzipPart::new(text)));
        let [plain, packed] = [false, true].map(|gzip| Spliced::new(parts.to_vec(), gzip));
        let (expected, mut inflated) = (format!("<{}>", texts.concat()), String::new());
        flate2::read::GzDecoder::new(&packed.between("<", ">").concat()[..]).read_to_string(&mut inflated).unwrap();
        assert!(inflated == expected && plain.between("<", ">").concat() == expected.as_bytes());
        assert_eq!(plain.own_bytes(), 310);
    }
}
