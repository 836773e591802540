/* ranks: 1 3 */
/* Attributes are copied and deleted by their keys' callbacks, which may fail or call MPI. */
#include "check.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static char text[] = "abcdefgh", deleted[16];
static int verdict = MPI_SUCCESS;

static int copy_next(MPI_Comm comm, int key, void *state, void *from, void *to, int *copied) {
    (void)comm, (void)key;
    CHECK(state == text);
    *(char **)to = (char *)from + 1;
    *copied = 1;
    return verdict;
}

static int note_deletion(MPI_Comm comm, int key, void *value, void *state) {
    (void)state;
    void *seen;
    int found;
    MPI_Comm_get_attr(comm, key, &seen, &found);
    CHECK(found && seen == value);
    if (verdict == MPI_SUCCESS) strncat(deleted, value, 1);
    return verdict;
}

static int delete_itself(MPI_Comm comm, int key, void *value, void *state) {
    note_deletion(comm, key, value, state);
    MPI_Comm_delete_attr(comm, key);
    return MPI_Comm_free_keyval(&key);
}

static int note_type_deletion(MPI_Datatype type, int key, void *value, void *state) {
    (void)type, (void)key, (void)state;
    strncat(deleted, value, 1);
    return MPI_SUCCESS;
}

#define CHECK_DELETED(letters) (CHECK_STR(deleted, letters), *deleted = 0)

static char letter(MPI_Comm comm, int key) {
    char *value;
    int found;
    CHECK_OK(MPI_Comm_get_attr(comm, key, &value, &found));
    return found ? *value : 0;
}

static void copying_and_order(void) {
    int keys[3];
    MPI_Comm comm, copy;
    MPI_Comm_create_keyval(copy_next, note_deletion, &keys[0], text);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_deletion, &keys[1], NULL);
    MPI_Keyval_create(MPI_DUP_FN, note_deletion, &keys[2], NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int i = 0; i < 3; i++) MPI_Comm_set_attr(comm, keys[i], &text[2 * i]);
    MPI_Comm_dup(comm, &copy);
    CHECK(letter(copy, keys[0]) == 'b' && letter(copy, keys[1]) == 0 && letter(copy, keys[2]) == 'e');
    MPI_Attr_put(comm, keys[0], &text[7]);
    CHECK_DELETED("a");
    MPI_Attr_delete(copy, keys[2]);
    CHECK_DELETED("e");
    for (int i = 0; i < 3; i++) MPI_Comm_free_keyval(&keys[i]);
    CHECK_EQ(keys[0], MPI_KEYVAL_INVALID);
    MPI_Comm_free(&comm);
    MPI_Comm_free(&copy);
    CHECK_DELETED("hecb");
}

static void failing_callbacks(void) {
    int key;
    MPI_Comm comm, copy;
    MPI_Comm_create_keyval(copy_next, note_deletion, &key, text);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_attr(comm, key, text);
    verdict = MPI_ERR_QUOTA;
    CHECK_CLASS(MPI_Comm_dup(comm, &copy), MPI_ERR_QUOTA);
    CHECK_CLASS(MPI_Comm_set_attr(comm, key, text + 1), MPI_ERR_QUOTA);
    CHECK_CLASS(MPI_Comm_delete_attr(comm, key), MPI_ERR_QUOTA);
    CHECK_CLASS(MPI_Comm_free(&comm), MPI_ERR_QUOTA);
    verdict = MPI_SUCCESS;
    CHECK_OK(MPI_Comm_free(&comm));
    CHECK_DELETED("a");
    MPI_Comm_free_keyval(&key);
}

static void callback_ends_its_key(void) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_itself, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, text);
    CHECK_OK(MPI_Comm_set_attr(MPI_COMM_SELF, key, text + 1));
    CHECK_OK(MPI_Comm_delete_attr(MPI_COMM_SELF, key));
    CHECK_DELETED("ab");
    CHECK_ERROR(MPI_Comm_set_attr(MPI_COMM_SELF, key, text), MPI_ERR_KEYVAL, "freed");
}

static void datatypes(void) {
    int key, found;
    char *value;
    MPI_Datatype copy;
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, note_type_deletion, &key, NULL);
    MPI_Type_set_attr(MPI_INT, key, text);
    MPI_Type_dup(MPI_INT, &copy);
    MPI_Type_get_attr(copy, key, &value, &found);
    CHECK(found && value == text);
    MPI_Type_free(&copy);
    MPI_Type_delete_attr(MPI_INT, key);
    CHECK_DELETED("aa");
    CHECK_ERROR(MPI_Comm_set_attr(MPI_COMM_WORLD, key, text), MPI_ERR_KEYVAL, "created for a datatype");
    CHECK_CLASS(MPI_Comm_free_keyval(&key), MPI_ERR_KEYVAL);
    CHECK_OK(MPI_Type_free_keyval(&key));
}

int main(void) {
    start();
    return_errors();
    copying_and_order();
    failing_callbacks();
    callback_ends_its_key();
    datatypes();
    return finish();
}
