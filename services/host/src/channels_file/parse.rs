//! A channels file's text: one JSON array of listings, or listings one after another.

use std::collections::HashMap;

use lobby_protocol::text::{decode, one_line};
use serde_json::{Deserializer, value::RawValue};

use crate::{BadListing, Listing};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Channels {
    pub listings: Vec<Listing>,
    /// An array shows its own end. JSON Lines that are cut between two lines look whole.
    pub is_array: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Mistake {
    pub line: usize,
    pub what: String,
}

pub fn parse(bytes: &[u8]) -> Result<Channels, Mistake> {
    let text = decode(bytes).ok_or_else(|| undecodable(bytes))?;
    let line_of = |part: &str| 1 + text[..part.as_ptr().addr() - text.as_ptr().addr()].matches('\n').count();
    let mistake = |part: &str, what: String| Mistake { line: line_of(part), what };
    let (mut values, mut rest) = (Vec::new(), skip_space(&text));
    while let Some(value) = Deserializer::from_str(rest).into_iter::<&RawValue>().next() {
        let value = value.map_err(|error| malformed(line_of(rest), rest, &error))?.get();
        values.push(value);
        rest = skip_space(&rest[value.len()..]);
    }
    let (entries, is_array) = match values[..] {
        [] => return Err(Mistake { line: 1, what: "the file is empty (to delete every channel, write [])".into() }),
        [array, more, ..] if array.starts_with('[') => {
            return Err(mistake(more, "nothing may follow the array".into()));
        }
        [array] if array.starts_with('[') => {
            let entries = serde_json::from_str::<Vec<&RawValue>>(array);
            let entries = entries.map_err(|error| malformed(line_of(array), array, &error))?;
            (entries.into_iter().map(RawValue::get).collect(), true)
        }
        _ => (values, false),
    };
    let (mut listings, mut places) = (Vec::with_capacity(entries.len()), HashMap::new());
    for entry in entries {
        let listing: Listing = entry.parse().map_err(|error: BadListing| mistake(entry, error.to_string()))?;
        if let Some(first) = places.insert(listing.id().to_owned(), entry) {
            let id = one_line(listing.get("id").unwrap_or_default(), 80);
            return Err(mistake(entry, format!("the id {id} is also on line {}", line_of(first))));
        }
        listings.push(listing);
    }
    Ok(Channels { listings, is_array })
}

/// Files that were joined may have a byte order mark on any line.
fn skip_space(text: &str) -> &str {
    text.trim_start_matches([' ', '\t', '\r', '\n', '\u{feff}'])
}

/// `error` counts from the start of `value`, which is on `first_line`.
fn malformed(first_line: usize, value: &str, error: &serde_json::Error) -> Mistake {
    if error.is_eof() {
        let line = first_line + value.trim_end().matches('\n').count();
        return Mistake { line, what: "the JSON stops halfway".into() };
    }
    // Column 0 is the line break that ends the line before.
    let line = first_line + error.line().saturating_sub(if error.column() == 0 { 2 } else { 1 });
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    Mistake { line, what: format!("this is not JSON ({})", common_slip(value, error).unwrap_or(cause)) }
}

/// What people often write, and the parser's own message does not name.
fn common_slip(value: &str, error: &serde_json::Error) -> Option<&'static str> {
    let line_start: usize = value.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let (before, after) = value.split_at_checked(line_start + error.column().checked_sub(1)?)?;
    match after.chars().next()? {
        '#' | '/' => Some("it has no comments"),
        '`' => Some("remove the Markdown fence"),
        '\'' | '“' | '”' => Some("it takes straight double quotes"),
        ']' | '}' if before.trim_end().ends_with(',') => Some("remove the comma before the closing bracket"),
        ',' if before.is_empty() => Some("listings with commas between them need [ and ] around them"),
        _ => None,
    }
}

fn undecodable(bytes: &[u8]) -> Mistake {
    let is_wide = bytes.iter().take(4).any(|byte| *byte == 0);
    let good = if is_wide { bytes } else { bytes.utf8_chunks().next().map_or(bytes, |chunk| chunk.valid().as_bytes()) };
    let line = 1 + good.iter().filter(|byte| **byte == b'\n').count();
    Mistake { line, what: "this is not whole UTF-8 or UTF-16 text; save the file as UTF-8".into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_and_encoding_make_no_difference() {
        let layouts = [
            r#"[{"id":"a","name":"zoë"},{"id":"b"}]"#,
            "\n[\n  {\"id\": \"a\",\n   \"name\": \"zoë\"},\n\n  {\"id\": \"b\"}\n]\n",
            "{\"id\":\"a\",\"name\":\"zoë\"}\n\n \n{\"id\":\"b\"}",
            "{\n \"id\": \"a\",\n \"name\": \"zoë\"\n}\n\u{feff}{\"id\":\"b\"}\n",
        ];
        for layout in layouts {
            for text in [layout.to_owned(), format!("\u{feff}{layout}"), layout.replace('\n', "\r\n")] {
                let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
                for bytes in [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                    let listings = parse(&bytes).unwrap().listings;
                    let read: Vec<_> = listings.iter().map(|listing| listing.json()).collect();
                    assert_eq!(read, [r#"{"id":"a","name":"zoë"}"#, r#"{"id":"b"}"#], "{text:?}");
                }
            }
        }
    }

    #[test]
    fn only_an_empty_array_means_no_channels() {
        assert_eq!(parse(b" [ ]\r\n").unwrap().listings, []);
        for nothing in [&b""[..], b" \r\n\n", b"\xef\xbb\xbf", b"\xff\xfe", b"null", b"{}", b"\0\0\0\0"] {
            assert!(parse(nothing).is_err(), "{nothing:?}");
        }
    }

    #[test]
    fn no_beginning_of_an_array_passes_for_the_whole() {
        let whole = "[\n{\"id\":\"zoë\"},\n{\"id\":\"b\"}\n]".as_bytes();
        assert!((0..whole.len()).all(|length| parse(&whole[..length]).is_err()));
    }

    #[test]
    fn each_mistake_names_its_line() {
        let cases: [(&[u8], usize, &str); 16] = [
            (b"{\"id\":\"a\"}\n\n{\"id\":\"b\",\"na", 3, "stops halfway"),
            (b"[\n{\"id\":\"a\"},\n", 2, "stops halfway"),
            (b"{\"id\":\"a\"}\n{\"id\":\"b\n{\"id\":\"c\"}", 2, "not JSON"),
            (b"\r\n[\r\n{\"id\":\"a\"}\r\n{\"id\":\"b\"}]", 4, "not JSON (expected `,` or `]`)"),
            (b"{\"id\":\"a\"}\n# a comment", 2, "no comments"),
            (b"```json\n[]\n```", 1, "Markdown fence"),
            (b"[{\"id\":\"a\"},\r\n]", 2, "remove the comma"),
            (b"{\"id\":\"a\"}\n{\"id\":\"b\",}", 2, "remove the comma"),
            (b"{\"id\":\"a\"},\n{\"id\":\"b\"}", 1, "need [ and ]"),
            (b"[\n  {'id':'a'}]", 2, "double quotes"),
            (b"[{\"id\":\"a\"},\n{\"id\":7}]", 2, "needs an \"id\" that is a string"),
            (b"{\"id\":\"a\"}\n\"b\"", 2, "must be a JSON object"),
            (b"{\"id\":\"a\"}\n[]", 2, "must be a JSON object"),
            (b"[]\n{\"id\":\"a\"}", 2, "nothing may follow"),
            (b"{\"id\":\"a\"}\n\n{\"id\":\"\\u0061\"}", 3, "also on line 1"),
            (b"{\"id\":\"a\"}\n{\"id\":\"zo\xeb\"}\n\n", 2, "UTF-8"),
        ];
        for (bytes, line, cause) in cases {
            let mistake = parse(bytes).unwrap_err();
            assert!(mistake.line == line && mistake.what.contains(cause), "{mistake:?} for {}", bytes.escape_ascii());
        }
    }
}
