/* A header of Tutti @VERSION@, generated from its API table. */

/* mpicc_abi defines MPI_ABI. The standard ABI's header then takes the place of the MPICH ABI's. */
#if defined(MPI_ABI) && !defined(MPI_ABI_CHOSEN)
#define MPI_ABI_CHOSEN
#include "mpi_abi.h"
#endif

#ifndef MPI_INCLUDED
#define MPI_INCLUDED

#include <stddef.h>
#include <stdint.h>

#define TUTTI_VERSION "@VERSION@"

#ifdef __cplusplus
extern "C" {
#endif

@TYPES@
/* Callbacks. */

typedef void MPI_User_function(void *invec, void *inoutvec, int *len, MPI_Datatype *datatype);
typedef void MPI_User_function_c(void *invec, void *inoutvec, MPI_Count *len, MPI_Datatype *datatype);

typedef int MPI_Comm_copy_attr_function(MPI_Comm, int keyval, void *extra_state, void *in, void *out, int *flag);
typedef int MPI_Type_copy_attr_function(MPI_Datatype, int keyval, void *extra_state, void *in, void *out, int *flag);
typedef int MPI_Win_copy_attr_function(MPI_Win, int keyval, void *extra_state, void *in, void *out, int *flag);
typedef int MPI_Comm_delete_attr_function(MPI_Comm, int keyval, void *value, void *extra_state);
typedef int MPI_Type_delete_attr_function(MPI_Datatype, int keyval, void *value, void *extra_state);
typedef int MPI_Win_delete_attr_function(MPI_Win, int keyval, void *value, void *extra_state);

typedef void MPI_Comm_errhandler_function(MPI_Comm *, int *code, ...);
typedef void MPI_File_errhandler_function(MPI_File *, int *code, ...);
typedef void MPI_Session_errhandler_function(MPI_Session *, int *code, ...);
typedef void MPI_Win_errhandler_function(MPI_Win *, int *code, ...);

typedef int MPI_Grequest_query_function(void *extra_state, MPI_Status *status);
typedef int MPI_Grequest_free_function(void *extra_state);
typedef int MPI_Grequest_cancel_function(void *extra_state, int complete);

typedef int MPI_Datarep_conversion_function(void *userbuf, MPI_Datatype, int count, void *filebuf,
                                            MPI_Offset position, void *extra_state);
typedef int MPI_Datarep_conversion_function_c(void *userbuf, MPI_Datatype, MPI_Count count, void *filebuf,
                                              MPI_Offset position, void *extra_state);
typedef int MPI_Datarep_extent_function(MPI_Datatype, MPI_Aint *extent, void *extra_state);

typedef void MPI_T_event_cb_function(MPI_T_event_instance, MPI_T_event_registration, MPI_T_cb_safety,
                                     void *user_data);
typedef void MPI_T_event_free_cb_function(MPI_T_event_registration, MPI_T_cb_safety, void *user_data);
typedef void MPI_T_event_dropped_cb_function(MPI_Count count, MPI_T_event_registration, int source_index,
                                             MPI_T_cb_safety, void *user_data);

/* Their names in earlier standards. */
typedef MPI_Comm_copy_attr_function MPI_Copy_function;
typedef MPI_Comm_delete_attr_function MPI_Delete_function;
typedef MPI_Comm_errhandler_function MPI_Handler_function;
typedef MPI_Comm_errhandler_function MPI_Comm_errhandler_fn;
typedef MPI_File_errhandler_function MPI_File_errhandler_fn;
typedef MPI_Session_errhandler_function MPI_Session_errhandler_fn;
typedef MPI_Win_errhandler_function MPI_Win_errhandler_fn;

/* Constants that are the same in every ABI. */

#define MPI_LONG_LONG MPI_LONG_LONG_INT
#define MPI_C_COMPLEX MPI_C_FLOAT_COMPLEX

#define MPI_ARGV_NULL ((char **)0)
#define MPI_ARGVS_NULL ((char ***)0)
#define MPI_ERRCODES_IGNORE ((int *)0)

#define MPI_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_NULL_DELETE_FN ((MPI_Delete_function *)0)
#define MPI_COMM_NULL_COPY_FN ((MPI_Comm_copy_attr_function *)0)
#define MPI_COMM_NULL_DELETE_FN ((MPI_Comm_delete_attr_function *)0)
#define MPI_TYPE_NULL_COPY_FN ((MPI_Type_copy_attr_function *)0)
#define MPI_TYPE_NULL_DELETE_FN ((MPI_Type_delete_attr_function *)0)
#define MPI_WIN_NULL_COPY_FN ((MPI_Win_copy_attr_function *)0)
#define MPI_WIN_NULL_DELETE_FN ((MPI_Win_delete_attr_function *)0)
#define MPI_CONVERSION_FN_NULL ((MPI_Datarep_conversion_function *)0)
#define MPI_CONVERSION_FN_NULL_C ((MPI_Datarep_conversion_function_c *)0)

#define MPI_T_ENUM_NULL ((MPI_T_enum)0)
#define MPI_T_CVAR_HANDLE_NULL ((MPI_T_cvar_handle)0)
#define MPI_T_PVAR_HANDLE_NULL ((MPI_T_pvar_handle)0)
#define MPI_T_PVAR_SESSION_NULL ((MPI_T_pvar_session)0)

/* Constants of this ABI. */

@CONSTANTS@
/* Functions, each with its twin for profilers. */

@PROTOTYPES@
/* Extensions that tell whether buffers may be on a GPU. */

#define MPIX_GPU_SUPPORT_CUDA 0
#define MPIX_GPU_SUPPORT_ZE 1
#define MPIX_GPU_SUPPORT_HIP 2

int MPIX_GPU_query_support(int gpu_type, int *is_supported);
int MPIX_Query_cuda_support(void);
int MPIX_Query_hip_support(void);
int MPIX_Query_rocm_support(void);
int MPIX_Query_ze_support(void);

#ifdef __cplusplus
}
#endif

#endif
