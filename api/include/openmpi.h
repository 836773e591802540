/* The types and variables of Open MPI's ABI. Programs are not meant to be built with this header: it is for tests. */

#define TUTTI_OPEN_MPI_ABI 1

typedef struct ompi_communicator_t *MPI_Comm;
typedef struct ompi_datatype_t *MPI_Datatype;
typedef struct ompi_errhandler_t *MPI_Errhandler;
typedef struct ompi_file_t *MPI_File;
typedef struct ompi_group_t *MPI_Group;
typedef struct ompi_info_t *MPI_Info;
typedef struct ompi_message_t *MPI_Message;
typedef struct ompi_op_t *MPI_Op;
typedef struct ompi_request_t *MPI_Request;
typedef struct ompi_instance_t *MPI_Session;
typedef struct ompi_win_t *MPI_Win;

typedef struct tutti_enum *MPI_T_enum;
typedef struct tutti_cvar_handle *MPI_T_cvar_handle;
typedef struct tutti_pvar_handle *MPI_T_pvar_handle;
typedef struct tutti_pvar_session *MPI_T_pvar_session;
typedef struct tutti_event_instance *MPI_T_event_instance;
typedef struct tutti_event_registration *MPI_T_event_registration;

typedef int MPI_Fint;
typedef ptrdiff_t MPI_Aint;
typedef long long MPI_Count;
typedef long long MPI_Offset;

typedef struct ompi_status_public_t {
    int MPI_SOURCE, MPI_TAG, MPI_ERROR;
    int private_cancelled;
    size_t private_bytes;
} MPI_Status;

typedef struct {
    MPI_Fint MPI_SOURCE, MPI_TAG, MPI_ERROR;
    MPI_Fint private_words[3];
} MPI_F08_status;

extern MPI_Fint *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;
extern MPI_F08_status *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;

#define MPI_UNWEIGHTED ((int *)2)
#define MPI_WEIGHTS_EMPTY ((int *)3)
#define MPI_T_PVAR_ALL_HANDLES ((MPI_T_pvar_handle)-1)

int OMPI_C_MPI_DUP_FN(MPI_Comm, int, void *, void *, void *, int *);
int OMPI_C_MPI_COMM_DUP_FN(MPI_Comm, int, void *, void *, void *, int *);
int OMPI_C_MPI_TYPE_DUP_FN(MPI_Datatype, int, void *, void *, void *, int *);
int OMPI_C_MPI_WIN_DUP_FN(MPI_Win, int, void *, void *, void *, int *);
#define MPI_DUP_FN OMPI_C_MPI_DUP_FN
#define MPI_COMM_DUP_FN OMPI_C_MPI_COMM_DUP_FN
#define MPI_TYPE_DUP_FN OMPI_C_MPI_TYPE_DUP_FN
#define MPI_WIN_DUP_FN OMPI_C_MPI_WIN_DUP_FN
