//! What `tutti info` and `tutti doctor` say of GPUs.

use tutti_gpu::Survey;
use tutti_job::Settings;

/// Sentences. An error is one that tells of something missing or slower.
pub fn findings(settings: &Settings) -> Vec<Result<String, String>> {
    if !settings.gpu {
        return vec![Err("buffers must not be on a GPU, because TUTTI_GPU or MV2_USE_CUDA is off".into())];
    }
    let Survey { devices, sharing, kernels, gdrcopy } =
        match Survey::take(settings.gdrcopy.then_some(&settings.gdrcopy_library)) {
            None => return vec![Ok("this host has no CUDA driver (libcuda.so.1), and needs none".into())],
            Some(Err(cause)) => return vec![Err(format!("no GPU can be used, because {cause}"))],
            Some(Ok(survey)) => survey,
        };
    let long = match sharing {
        _ if !settings.gpu_ipc => Err("TUTTI_GPU_IPC is off".into()),
        Ok(()) => Ok("long messages go from GPU to GPU by CUDA IPC, where the two reach each other".into()),
        Err(cause) => Err(cause.to_string()),
    };
    let long =
        long.map_err(|cause| format!("long messages between GPUs go through the host, because {cause}"));
    let kernels = kernels.map(|()| "kernels pack derived types and reduce on the GPU".into());
    let kernels = kernels.map_err(|cause| {
        format!("derived types on a GPU take a copy for each block, and the host reduces, because {cause}")
    });
    let short = gdrcopy.map(|()| "short messages on a GPU go by GDRCopy".into());
    let short = short.map_err(|cause| {
        format!("short messages on a GPU go by the driver's copy, without GDRCopy: {cause}")
    });
    vec![Ok(format!("buffers may be on a GPU: {devices}")), long, kernels, short]
}
