#define FL_VECTOR_BYTES 16
#define FL_BITS 64
#define FL_TABLE fl_baseline_counts
#include "../counts.h"
