/* A stand-in for libedgetpu: a delegate that takes over no operation, so the interpreter runs the
 * model itself. The Coral is plugged in while the file that CORAL names exists. */
#include <stdlib.h>
#include <unistd.h>

static int prepare(void *context, void *delegate) { return 0; }
static void *delegate[16] = {NULL, prepare};

void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
    return access(getenv("CORAL"), F_OK) ? NULL : delegate;
}

void tflite_plugin_destroy_delegate(void *delegate) {}
