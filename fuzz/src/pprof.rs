//! pprof files with their labels and metadata, and on to every output.

use std::io::Read;

use rperf::pprof;
use rperf::profile::Detail;

use crate::{outputs, perf_data};

pub fn run(bytes: &[u8]) -> bool {
    let flat = Detail { stacks: false, inlined: false, ..Detail::EVERYTHING };
    let detail = if bytes.len().is_multiple_of(4) { flat } else { Detail::EVERYTHING };
    pprof::read(bytes, detail, pprof::Limits::Usual, &|_| ()).inspect(outputs::check).is_ok()
}

/// Mostly unpacked, so that a change reaches one field.
pub fn seeds() -> Vec<Vec<u8>> {
    let first = include_bytes!("../../rperf/src/pprof/version-1.pb.gz").to_vec();
    let written = perf_data::seeds().into_iter().map(|recording| {
        let mut file = Vec::new();
        pprof::write(&mut file, &perf_data::read(&recording).unwrap()).unwrap();
        file
    });
    let unpack = |file: Vec<u8>| {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(&*file).read_to_end(&mut bytes).unwrap();
        bytes
    };
    let mut seeds: Vec<_> = written.chain([first.clone()]).map(unpack).collect();
    // Without its mark, a file is another tool's.
    let mut foreign = seeds[0].clone();
    let mark = foreign.windows(6).position(|window| window == b"#rperf").unwrap();
    foreign[mark] = b'-';
    seeds.extend([first, foreign]);
    seeds
}
