/* A saved program of format 1. A step gives the running sums of x before each element. */
#include <stdint.h>
#include <stdlib.h>

#define TEXT(...) #__VA_ARGS__
#define QUOTED(...) TEXT(__VA_ARGS__)
#define PLAIN "element": "i64", "is_scalar": false, "is_signless": false, "is_late": false, "is_key": false
#define TOTAL {PLAIN, "name": "total", "shape": [], "dims": []}
#ifdef __x86_64__
#define ARCHITECTURE "x86_64"
#else
#define ARCHITECTURE "aarch64"
#endif
#define SECTION(name, text) __asm__(".section " name "\n.ascii " QUOTED(text) "\n.text");

SECTION(".abut.description", QUOTED({
  "format": 1, "name": "main", "prefix": "old",
  "architecture": ARCHITECTURE, "cpu": "generic", "features": [],
  "arguments": [{PLAIN, "name": "x", "shape": [null], "dims": ["n"]}],
  "results": [{PLAIN, "name": "y", "shape": [null], "dims": ["n"]}],
  "states": [{"argument": TOTAL, "result": TOTAL, "positions": [0, 1], "is_returned": true}],
  "failures": [{"message": "x has {} elements",
                "position": {"file": "old.mlir", "line": 3, "column": 4, "node": ""}}]}))
SECTION(".abut.explanation", QUOTED({
  "text": "", "svg": "", "json": "{\"totals\": {\"copied_bytes\": 0}}"}))

struct stream { int64_t total, next; };

int old_check_cpu(void) { return 0; }
int old_stream_new(struct stream **made) { return *made = calloc(1, sizeof **made), 0; }
int old_stream_free(struct stream *s) { return free(s), 0; }
int old_state_extents(struct stream *s, int64_t state, int64_t *extents) { return 0; }
int old_state_get(struct stream *s, int64_t state, int64_t *data) { return *data = s->total, 0; }
int old_state_set(struct stream *s, int64_t state, const int64_t *data, const int64_t *extents) {
  return s->total = *data, 0;
}
int old_result_extents(struct stream *s, int64_t n, int64_t *extents) { return *extents = n, !n; }
int old_step_begin(struct stream *s, const int64_t *x, int64_t n, int64_t *y, int64_t threads) {
  s->next = s->total;
  for (int64_t i = 0; i < n; i++) y[i] = s->next, s->next += x[i];
  return 0;
}
int old_step_end(struct stream *s, int64_t keeps) { return s->total = keeps ? s->next : s->total, 0; }
