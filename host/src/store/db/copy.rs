//! Rows in the binary format of PostgreSQL's `COPY`, its cheapest way to insert.

/// The signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const NULL: i32 = -1;
const END: i16 = -1;

/// A cell is a text's bytes, or an integer's in big-endian order.
pub struct CopyData(Vec<u8>);

impl CopyData {
    pub fn new() -> Self {
        Self(HEADER.into())
    }

    pub fn push(&mut self, row: &[Option<&[u8]>]) {
        self.0.extend((row.len() as i16).to_be_bytes());
        for cell in row {
            self.0.extend(cell.map_or(NULL, |bytes| bytes.len() as i32).to_be_bytes());
            self.0.extend_from_slice(cell.unwrap_or_default());
        }
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.0.extend(END.to_be_bytes());
        self.0
    }
}
