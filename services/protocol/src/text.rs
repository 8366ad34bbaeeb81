//! Users' text: read as their editors save it, and kept from acting on a terminal, a log or an error body.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

/// A file's text, from UTF-8 or UTF-16 and without its byte order mark. `None` when it is neither.
pub fn decode(bytes: &[u8]) -> Option<String> {
    // A byte order mark overrides this. Without one, UTF-16 shows by the zero half of its first character.
    let encoding = match bytes {
        [1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, is_malformed) = encoding.decode(bytes);
    (!is_malformed).then(|| text.trim_start_matches('\u{feff}').to_owned())
}

/// `text` with control and direction-changing characters written as escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// `text` as one printable line of at most `most` characters.
pub fn one_line(text: &str, most: usize) -> String {
    let line = printable(text);
    if line.chars().count() <= most {
        return line;
    }
    line.chars().take(most.saturating_sub(1)).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unicode_encoding_reads_the_same() {
        for text in ["zoë", "\u{feff}zoë"] {
            let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
            for bytes in [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                assert_eq!(decode(&bytes).as_deref(), Some("zoë"));
            }
        }
        assert_eq!(decode(b"zo\xeb"), None);
        assert_eq!(decode(b"\xff\xfez"), None);
    }

    #[test]
    fn controls_become_escapes_and_letters_stay() {
        assert_eq!(printable("zoë\n\u{1b}[2J\u{202e}"), "zoë\\n\\u{1b}[2J\\u{202e}");
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        assert_eq!(one_line("ééééé", 3), "éé…");
        assert_eq!(one_line("ééé", 3), "ééé");
    }
}
