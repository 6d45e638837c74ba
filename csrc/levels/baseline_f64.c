#define FL_VECTOR_BYTES 16
#define FL_BITS 64
#define FL_TABLE fl_baseline_f64
#include "../real_table.h"
