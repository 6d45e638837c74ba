#define FL_VECTOR_BYTES 16
#define FL_BITS 32
#define FL_TABLE fl_baseline_f32
#include "../real_table.h"
