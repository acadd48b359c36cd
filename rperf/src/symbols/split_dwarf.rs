//! Split DWARF: the program has a skeleton of each unit, and the functions are in a `.dwo` file for
//! each unit or in one `.dwp` package.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use foldhash::HashMap;
use gimli::{Dwarf, DwarfPackage, DwarfSections, DwoId, Reader, Section, SectionId};

use super::Elf;
use super::allowance::Allowance;
use super::debug_file::DebugSearch;
use super::section_reader::SectionReader;

/// Large programs have thousands of `.dwo` files, and each one in use holds a descriptor.
const MAX_OPEN_FILES: usize = 64;

pub struct SplitUnits<'a> {
    search: &'a DebugSearch,
    program: &'a Arc<Elf>,
    allowance: Rc<Allowance>,
    packages: OnceCell<Vec<DwarfPackage<SectionReader>>>,
    /// By device and inode, so that many skeletons cannot have one file unpacked again and again.
    files: HashMap<(u64, u64), Option<DwarfSections<SectionReader>>>,
}

impl<'a> SplitUnits<'a> {
    pub fn new(search: &'a DebugSearch, program: &'a Arc<Elf>, allowance: Rc<Allowance>) -> Self {
        Self { search, program, allowance, packages: OnceCell::new(), files: HashMap::default() }
    }

    /// Lets go of the `.dwo` files if there are too many, and tells whether it did. They close once
    /// the caller has dropped the units that were loaded from them.
    pub fn release_if_full(&mut self) -> bool {
        (self.files.len() >= MAX_OPEN_FILES).then(|| self.files.clear()).is_some()
    }

    /// Only a unit with the skeleton's id is taken, so a file of another build never is.
    pub fn load(
        &mut self,
        skeleton: &SplitDwarfLoad<SectionReader>,
    ) -> Option<Dwarf<SectionReader>> {
        let SplitDwarfLoad { dwo_id, comp_dir, path, parent } = skeleton;
        let packages = self.packages.get_or_init(|| self.open_packages());
        let packaged =
            packages.iter().filter_map(|package| package.find_cu(*dwo_id, parent).ok()?);
        if let Some(unit) = packaged.filter_map(|units| select(units, *dwo_id)).next() {
            return Some(unit);
        }
        let [folder, name] = [comp_dir, path].map(|text| {
            let bytes = text.as_ref().and_then(|text| text.to_slice().ok()).unwrap_or_default();
            PathBuf::from(OsStr::from_bytes(&bytes))
        });
        self.search.split_units(&folder, &name).find_map(|contents| {
            let file = contents.metadata()?;
            let sections = self.files.entry((file.dev(), file.ino())).or_insert_with(|| {
                let elf = Arc::new(Elf::parse(contents)?);
                Some(SectionReader::load_all(&elf, SectionId::dwo_name, &self.allowance))
            });
            let mut units = sections.as_ref()?.borrow(Clone::clone);
            units.make_dwo(parent);
            select(units, *dwo_id)
        })
    }

    fn open_packages(&self) -> Vec<DwarfPackage<SectionReader>> {
        let mut inodes = foldhash::HashSet::default();
        let found = self.search.packages(&self.program.build_id);
        let found = found.filter(|elf| inodes.insert(elf.contents.metadata().map(|it| it.ino())));
        let load = |elf: Arc<Elf>| {
            // gimli checks that each unit's part of every section is there, so none is left out.
            let section = |name| SectionReader::new(&elf, name, &self.allowance);
            DwarfPackage::load(|id| Ok::<_, gimli::Error>(section(id.dwo_name())), section(None))
        };
        found.filter_map(|elf| load(Arc::new(elf)).ok()).collect()
    }
}

/// Makes the unit of this id the first, which is the one that addr2line takes. Type units, and with
/// link-time optimisation other compilation units, can come before it.
fn select(mut dwarf: Dwarf<SectionReader>, id: DwoId) -> Option<Dwarf<SectionReader>> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        let start = header.debug_info_offset()?.0;
        if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(id)) {
            let mut rest = dwarf.debug_info.reader().clone();
            rest.skip(start).ok()?;
            dwarf.debug_info = rest.into();
            return Some(dwarf);
        }
    }
    None
}
