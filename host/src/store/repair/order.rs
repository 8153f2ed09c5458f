//! Orders the values of a column as the database would, where that is certain.

use crate::store::values::Kind;

/// The most digits before the point of a decimal that is ordered here.
const DIGITS: usize = 100;

/// Returns for each canonical text one that sorts by its bytes as the value does in the database.
pub fn sort_keys(texts: &[&str], kind: &Kind) -> Option<Vec<String>> {
    if texts.iter().all(|text| *text == texts[0]) {
        return Some(vec![String::new(); texts.len()]);
    }
    let key = |text: &&str| match kind {
        Kind::Integer { .. } => {
            Some(format!("{:020}", text.parse::<i64>().ok()?.abs_diff(i64::MIN)))
        }
        Kind::Numeric { .. } => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let is_plain = whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit());
            (is_plain && whole.len() <= DIGITS)
                .then(|| format!("{whole:0>DIGITS$}{}", fraction.trim_end_matches('0')))
        }
        Kind::Float { .. } => {
            let number = text.parse::<f64>().ok().filter(|it| it.is_sign_positive())?;
            Some(format!("{:020}", number.to_bits()))
        }
        Kind::Uuid | Kind::Boolean => Some(text.to_string()),
        // Every collation orders texts alike that differ only in their digits.
        Kind::Date | Kind::Time { .. } | Kind::Timestamp { .. } | Kind::Text { .. } => {
            pattern(text).eq(pattern(texts[0])).then(|| text.to_string())
        }
        Kind::Bytes | Kind::Json | Kind::Label | Kind::Array(_) | Kind::Other(_) => None,
    };
    texts.iter().map(key).collect()
}

fn pattern(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte })
}
