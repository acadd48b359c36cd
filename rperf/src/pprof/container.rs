//! Unpacks a pprof file and splits it into its fields, within limits on its size.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::budget::Budget;
use super::proto::{self, field};

const GZIP: [u8; 2] = [0x1f, 0x8b];
/// A file may unpack to this much, or to this many times what has been read of it. Real ones shrink about fivefold.
const ALWAYS_UNPACKED_BYTES: u64 = 128 << 20;
const MAX_RATIO: u64 = 50;
/// The limits on one sample, location or the like, and on how many strings, locations and so on there are.
const MAX_MESSAGE_BYTES: usize = 256 * 1024;
const MAX_STRING_BYTES: usize = 1 << 20;
const MAX_ENTRIES: usize = 4 << 20;
const MAX_SAMPLE_TYPES: usize = 512;
pub const DAMAGED: &str = "it is not a whole pprof profile";

pub fn looks_like_pprof(start: &[u8]) -> bool {
    start.starts_with(&GZIP)
        || matches!(
            decode_key(&mut &*start),
            Ok((1..=6, WireType::LengthDelimited) | (9, WireType::Varint))
        )
}

/// Also tells whether the compressed stream ended as it should.
pub fn unpack(bytes: &[u8]) -> Result<(Cow<'_, [u8]>, bool)> {
    if !bytes.starts_with(&GZIP) {
        return Ok((bytes.into(), true));
    }
    let (mut decoder, mut unpacked) = (flate2::bufread::MultiGzDecoder::new(bytes), Vec::new());
    let is_whole = loop {
        match (&mut decoder).take(1 << 20).read_to_end(&mut unpacked) {
            Ok(1..) => {}
            ending => break ending.is_ok(),
        }
        let read = (bytes.len() - decoder.get_ref().len()) as u64;
        ensure!(
            unpacked.len() as u64 <= ALWAYS_UNPACKED_BYTES.max(MAX_RATIO * read),
            "it unpacks to over {MAX_RATIO} times its size, which no real profile does"
        );
    };
    ensure!(
        !unpacked.starts_with(b"PERFILE"),
        "it is a gzipped perf.data; use `zcat FILE | rperf report -`"
    );
    Ok((unpacked.into(), is_whole))
}

pub struct Field<'a> {
    pub number: u32,
    /// With its key.
    whole: &'a [u8],
    payload: &'a [u8],
}

impl<'a> Field<'a> {
    pub fn small(&self) -> Result<&'a [u8]> {
        ensure!(
            self.payload.len() <= MAX_MESSAGE_BYTES,
            "one of its entries is over {MAX_MESSAGE_BYTES} bytes long"
        );
        Ok(self.payload)
    }

    fn decode<M: Message + Default>(&self) -> Result<M> {
        M::decode(self.small()?).context(DAMAGED)
    }
}

/// The fields of the outer message.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Field<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = std::mem::take(&mut self.0);
        let mut split = |mut rest: &'a [u8]| {
            let (number, wire_type) = decode_key(&mut rest).ok()?;
            let length = match wire_type {
                WireType::LengthDelimited => decode_varint(&mut rest).ok()? as usize,
                WireType::Varint => decode_varint(&mut rest).map(|_| 0).ok()?,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => return None,
            };
            let payload;
            (payload, self.0) = rest.split_at_checked(length)?;
            Some(Field { number, whole: &start[..start.len() - self.0.len()], payload })
        };
        (!start.is_empty()).then(|| split(start).context(DAMAGED))
    }
}

/// Everything but the samples, which may come before what they refer to.
#[derive(Default)]
pub struct Tables<'a> {
    pub header: proto::Header,
    pub sample_types: Vec<proto::ValueType>,
    pub strings: Vec<Cow<'a, str>>,
    pub mappings: Vec<proto::Mapping>,
    pub functions: HashMap<u64, proto::Function>,
    pub locations: Vec<&'a [u8]>,
}

impl<'a> Tables<'a> {
    pub fn add(&mut self, field: Field<'a>, budget: &mut Budget) -> Result<()> {
        let comments = self.header.comments.len();
        match field.number {
            field::SAMPLE => return budget.add_sample(field.payload.len()),
            field::SAMPLE_TYPE => self.sample_types.push(field.decode()?),
            field::STRING => {
                let text = String::from_utf8_lossy(
                    &field.payload[..field.payload.len().min(MAX_STRING_BYTES)],
                );
                budget.add_text(&text)?;
                self.strings.push(text);
            }
            field::MAPPING => self.mappings.push(field.decode()?),
            field::LOCATION => self.locations.push(field.small()?),
            field::FUNCTION => {
                let function: proto::Function = field.decode()?;
                self.functions.insert(function.id, function);
            }
            _ => field.small().and_then(|_| self.header.merge(field.whole).context(DAMAGED))?,
        }
        budget.add_table_entries(1 + self.header.comments.len() - comments)?;
        let entries = [
            self.strings.len(),
            16 * self.mappings.len(),
            self.functions.len(),
            self.locations.len(),
            self.header.comments.len(),
        ];
        if entries.into_iter().any(|count| count > MAX_ENTRIES)
            || self.sample_types.len() > MAX_SAMPLE_TYPES
        {
            bail!(
                "it has more than {MAX_ENTRIES} names or locations, or {MAX_SAMPLE_TYPES} kinds of value"
            );
        }
        Ok(())
    }

    pub fn string(&self, index: u64) -> &str {
        self.strings.get(index as usize).map_or("", |text| text)
    }
}
