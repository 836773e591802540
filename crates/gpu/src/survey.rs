//! What this host offers, for those who ask.

use crate::Result;
use crate::driver::{Driver, SONAME, output};
use crate::gdrcopy::Api;
use std::ffi::CStr;
use std::sync::OnceLock;

/// Whether the driver is there. It is loaded, but not started, which would break a later `fork`.
pub fn has_driver() -> bool {
    static DRIVER: OnceLock<Option<Driver>> = OnceLock::new();
    // SAFETY: the call writes one integer. The toolkit's stub for linking fails it.
    let works = |driver: &Driver| output(|version| unsafe { driver.cuDriverGetVersion(version) }).is_ok();
    DRIVER.get_or_init(|| Driver::open(SONAME.as_ref()).ok()).as_ref().is_some_and(works)
}

/// Each error says why the part cannot be used.
pub struct Survey {
    /// The driver's version and the devices' names.
    pub devices: std::result::Result<String, String>,
    pub gdrcopy: std::result::Result<(), String>,
}

impl Survey {
    /// Starts the driver. `None` if the host has none. `gdrcopy` is as in [`crate::Options`].
    pub fn take(gdrcopy: Option<&str>) -> Option<Self> {
        let devices = match Driver::open(SONAME.as_ref()) {
            Err(libloading::Error::DlOpen { .. }) => return None,
            Err(cause) => Err(format!("the driver is too old: {cause}")),
            // A driver that has started its threads must stay.
            Ok(driver) => describe(Box::leak(Box::new(driver))).map_err(|error| error.to_string()),
        };
        let gdrcopy = gdrcopy.ok_or("it is turned off".into()).and_then(Api::open).map(drop);
        Some(Self { devices, gdrcopy })
    }
}

fn describe(driver: &Driver) -> Result<String> {
    // SAFETY: each call writes one integer, or a string that fits.
    unsafe {
        driver.cuInit(0)?;
        let version = output(|version| driver.cuDriverGetVersion(version))?;
        let names = (0..output(|count| driver.cuDeviceGetCount(count))?).map(|ordinal| {
            let (mut name, device) = ([0; 256], output(|device| driver.cuDeviceGet(device, ordinal))?);
            driver.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device)?;
            Ok(CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned())
        });
        let names = names.collect::<Result<Vec<_>>>()?;
        let kinds = names.chunk_by(|a, b| a == b).map(|same| format!("{} x {}", same.len(), same[0]));
        Ok(format!(
            "CUDA {}.{} with {}",
            version / 1000,
            version % 1000 / 10,
            kinds.collect::<Vec<_>>().join(", ")
        ))
    }
}
