/* Calls a compiled model from C:
 *
 *   abut-compile examples/scale.mlir -o scale.o
 *   cc -I. examples/ahead_of_time.c scale.o -lm -lpthread && ./a.out
 */
#include <stdio.h>
#include <stdlib.h>

#include "scale.h"

int main(void) {
  const float x[2 * 2] = {1, 2, 3, 4};
  float y[2 * 4];

  int64_t bytes;
  scale_workspace_size(&bytes);
  void *workspace = malloc(bytes);
  if (bytes && !workspace) return 1;

  int status = scale_run(x, y, workspace, /*threads=*/1);
  free(workspace);
  if (status) {
    fprintf(stderr, "%s\n", scale_status_message(status));
    return 1;
  }
  for (int i = 0; i < 2 * 4; i++) printf("%g%c", y[i], i % 4 == 3 ? '\n' : ' ');
  return 0;
}
