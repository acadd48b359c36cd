//! Demangling, and the shortening of names.

use rperf::profile::Name;
use rperf::view::names::{caption, fit, printable};

use crate::outputs::assert_inert;

pub fn run(bytes: &[u8]) -> bool {
    let name = Name::new(&String::from_utf8_lossy(bytes));
    assert!(name.demangled().len() <= 101 * name.raw().len());
    let shown = printable(name.demangled());
    [&*fit(&shown, 20), &caption(&shown, 9)].into_iter().for_each(assert_inert);
    name.demangled() != name.raw()
}

pub fn seeds() -> Vec<Vec<u8>> {
    [
        "_ZNSt6vectorISt4pairIilESaIS1_EE9push_backERKS1_@plt",
        "_ZN4shoplsIiEEDTplfp_fp0_ET_S2_",
        "_ZN4core3fmt5write17h0123456789abcdefE",
        "camlStdlib__List__$3e$3e$3d_236",
        "camlFib$$$5e$$2a_272",
        "camlLedger.caf$c3$a9_3",
        "_RINvNtC3std3mem8align_ofTjB0_EE",
    ]
    .map(Vec::from)
    .to_vec()
}
