//! A record's headers. A group holds tens of thousands of records in memory, so the headers of one
//! record are packed into two allocations.

use std::fmt;

/// One header, borrowed from [`Headers`]. Its value may be null, which differs from empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a str,
    pub value: Option<&'a [u8]>,
}

/// All headers of a record, in their order. A name may come more than once.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    count: usize,
    names: String,
    /// For each header, the lengths of its name and its value, and then the value.
    values: Vec<u8>,
}

const LENGTHS: usize = 2 * size_of::<u32>();
const NULL: u32 = u32::MAX;

impl Headers {
    pub const NONE: &Self = &Self { count: 0, names: String::new(), values: Vec::new() };

    /// An empty list with exactly enough room for headers of these name and value lengths.
    pub fn sized_for(lengths: impl Iterator<Item = (usize, usize)>) -> Self {
        let (names, values) = lengths.fold((0, 0), |(names, values), (name, value)| {
            (names + name, values + LENGTHS + value)
        });
        Self { count: 0, names: String::with_capacity(names), values: Vec::with_capacity(values) }
    }

    pub fn push(&mut self, name: &str, value: Option<&[u8]>) {
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("a record is under 4 GiB");
        self.count += 1;
        self.names.push_str(name);
        self.values.extend(length(name.as_bytes()).to_ne_bytes());
        self.values.extend(value.map_or(NULL, length).to_ne_bytes());
        self.values.extend_from_slice(value.unwrap_or_default());
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Header<'_>> {
        fn length(bytes: &mut &[u8]) -> u32 {
            let first;
            (first, *bytes) = bytes.split_first_chunk().expect("each header has its lengths");
            u32::from_ne_bytes(*first)
        }
        let (mut names, mut values) = (&*self.names, &*self.values);
        (0..self.count).map(move |_| {
            let name;
            (name, names) = names.split_at(length(&mut values) as usize);
            let value = match length(&mut values) {
                NULL => None,
                length => values.split_off(..length as usize),
            };
            Header { name, value }
        })
    }

    /// The last header whose name matches. Kafka's clients also let the last one win.
    pub fn last(&self, matches: impl Fn(&str) -> bool) -> Option<Header<'_>> {
        self.iter().filter(|header| matches(header.name)).last()
    }

    /// The bytes of memory that the headers hold.
    pub fn size(&self) -> usize {
        self.names.len() + self.values.len()
    }
}

impl Default for &Headers {
    fn default() -> Self {
        Headers::NONE
    }
}

impl<N: AsRef<str>, V: AsRef<[u8]>> FromIterator<(N, Option<V>)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, Option<V>)>>(pairs: I) -> Self {
        let mut headers = Self::default();
        for (name, value) in pairs {
            headers.push(name.as_ref(), value.as_ref().map(V::as_ref));
        }
        headers
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_empty_and_repeated_headers_come_back_as_they_went_in() {
        let pairs: [(&str, Option<&[u8]>); 5] =
            [("é", None), ("", Some(b"")), ("a", Some(&[0xff; 9])), ("", None), ("a", Some(b"2"))];
        let headers = Headers::from_iter(pairs);
        assert_eq!(headers.iter().map(|it| (it.name, it.value)).collect::<Vec<_>>(), pairs);
        assert_eq!(headers.last(|name| name == "a").unwrap().value, Some(&b"2"[..]));
    }
}
