/* Open MPI's header of extensions. Tutti's mpi.h declares their functions. */
#ifndef TUTTI_MPI_EXT_H
#define TUTTI_MPI_EXT_H

#include <mpi.h>

/* What the library is built for. MPIX_Query_cuda_support() tells whether this host has a driver. */
#define MPIX_CUDA_AWARE_SUPPORT 1
#define MPIX_ROCM_AWARE_SUPPORT 0
#define OMPI_HAVE_MPI_EXT_CUDA 1

#endif
