//! Datatypes as objects: a type map with a handle, a name and attributes.

use crate::handle::{Kind, Registry, registry};
use crate::{Handle, Object, Result};
use std::cell::Cell;
use std::rc::Rc;
use tutti_datatype::{Named, TypeMap};

static DATATYPES: Registry<Datatype> = registry(Kind::Datatype);

pub struct Datatype {
    map: Rc<TypeMap>,
    committed: Cell<bool>,
}

impl Object for Datatype {
    #[inline(always)]
    fn registry() -> &'static Registry<Self> {
        &DATATYPES
    }
}

impl Datatype {
    pub const fn predefined(named: Named) -> Handle {
        Handle::predefined(Kind::Datatype, named as u32)
    }

    #[inline(always)]
    pub fn map(&self) -> &Rc<TypeMap> {
        &self.map
    }

    #[inline(always)]
    pub fn ensure_committed(&self, name: &'static str) -> Result {
        ensure!(self.committed.get(), Type, "{name} has not been committed with MPI_Type_commit");
        Ok(())
    }
}

/// Registers the predefined datatypes.
pub(crate) fn init() -> Result {
    for &named in Named::ALL {
        Rc::new(Datatype { map: TypeMap::named(named), committed: Cell::new(true) }).register()?;
    }
    Ok(())
}
