//! Unpacks a pprof file and splits it into its fields, within limits on its size.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::folded::is_text;
use super::limits::{Budget, Limits, Resource, steps_to_decode};
use super::proto::{self, field};

const GZIP: [u8; 2] = [0x1f, 0x8b];
/// A mapping takes several times the memory of a name.
pub const NAMES_PER_MAPPING: usize = 4;
pub const DAMAGED: &str = "it is not a whole pprof profile";

/// Any field may come first.
pub fn looks_like_pprof(start: &[u8]) -> bool {
    let is_field = matches!(
        decode_key(&mut &*start),
        Ok((1..=6 | 11 | 13, WireType::LengthDelimited) | (7..=10 | 12..=15, WireType::Varint))
    );
    start.starts_with(&GZIP) || is_field && !(is_text(start) && str::from_utf8(start).is_ok())
}

/// Also tells whether the compressed stream ended as it should.
pub fn unpack(bytes: &[u8], limits: Limits) -> Result<(Cow<'_, [u8]>, bool)> {
    if !bytes.starts_with(&GZIP) {
        return Ok((bytes.into(), true));
    }
    let (mut decoder, mut unpacked) = (flate2::bufread::MultiGzDecoder::new(bytes), Vec::new());
    let is_whole = loop {
        match (&mut decoder).take(1 << 20).read_to_end(&mut unpacked) {
            Ok(1..) => {}
            ending => break ending.is_ok(),
        }
        // Only what has been read counts, so that a large bomb is refused as early as a small one.
        let read = bytes.len() - decoder.get_ref().len();
        Budget::new(limits, read).check(Resource::UnpackedBytes, unpacked.len() as u64)?;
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
    pub payload: &'a [u8],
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
    pub functions: Vec<proto::Function>,
    pub locations: Vec<&'a [u8]>,
}

impl<'a> Tables<'a> {
    pub fn add(&mut self, field: Field<'a>, budget: &mut Budget) -> Result<()> {
        let Field { number, whole, payload } = field;
        if number != field::STRING {
            budget.check(Resource::MessageBytes, payload.len() as u64)?;
        }
        let comments = self.header.comments.len();
        match number {
            // Spent before any sample is decoded, so that millions of them are refused at once.
            field::SAMPLE => return budget.spend(Resource::Steps, steps_to_decode(payload.len())),
            field::SAMPLE_TYPE => {
                self.sample_types.push(Message::decode(payload).context(DAMAGED)?)
            }
            field::STRING => {
                let length = budget.allowance(Resource::MessageBytes).min(payload.len() as u64);
                let text = String::from_utf8_lossy(&payload[..length as usize]);
                budget.spend(Resource::TextBytes, text.len())?;
                self.strings.push(text);
            }
            field::MAPPING => self.mappings.push(Message::decode(payload).context(DAMAGED)?),
            field::LOCATION => self.locations.push(payload),
            field::FUNCTION => self.functions.push(Message::decode(payload).context(DAMAGED)?),
            _ => self.header.merge(whole).context(DAMAGED)?,
        }
        let names = if number == field::MAPPING { NAMES_PER_MAPPING } else { 1 };
        budget.spend(Resource::Names, names + self.header.comments.len() - comments)
    }

    pub fn string(&self, index: u64) -> &str {
        self.strings.get(index as usize).map_or("", |text| text)
    }
}
