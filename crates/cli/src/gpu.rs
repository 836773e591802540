//! What `tutti info` and `tutti doctor` say of GPUs.

use tutti_gpu::Survey;
use tutti_job::Settings;

/// Sentences. An error is one that tells of something missing or slower.
pub fn findings(settings: &Settings) -> Vec<Result<String, String>> {
    if !settings.gpu {
        return vec![Err("buffers must not be on a GPU, because TUTTI_GPU or MV2_USE_CUDA is off".into())];
    }
    let Some(Survey { devices, gdrcopy }) =
        Survey::take(settings.gdrcopy.then_some(&settings.gdrcopy_library))
    else {
        return vec![Ok("this host has no CUDA driver (libcuda.so.1), and needs none".into())];
    };
    let devices = match devices {
        Ok(devices) => devices,
        Err(cause) => return vec![Err(format!("no GPU can be used, because {cause}"))],
    };
    let long = match settings.gpu_ipc {
        true => Ok("long messages go from GPU to GPU by CUDA IPC, where the driver allows it".into()),
        false => Err("long messages between GPUs go through the host, because TUTTI_GPU_IPC is off".into()),
    };
    let short = gdrcopy.map(|()| "short messages on a GPU go by GDRCopy".into());
    let short = short.map_err(|cause| {
        format!("short messages on a GPU go by the driver's copy, without GDRCopy: {cause}")
    });
    vec![Ok(format!("buffers may be on a GPU: {devices}")), long, short]
}
