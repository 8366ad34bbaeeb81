use crate::StoreError;

/// Reads stored JSON that has a `format`, refusing a newer one before looking at anything else.
pub fn parse_versioned<T: serde::de::DeserializeOwned>(what: &str, known: u32, json: &[u8]) -> Result<T, StoreError> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = serde_json::from_slice(json).map_err(|error| StoreError::damaged(what, error))?;
    if format > known {
        return Err(StoreError::newer_format(what, format, known));
    }
    serde_json::from_slice(json).map_err(|error| StoreError::damaged(what, error))
}

/// JSON of one of this crate's own types, none of which can fail to serialise.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
