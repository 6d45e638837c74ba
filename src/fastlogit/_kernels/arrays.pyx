"""NumPy and SciPy objects, described to the C core. Nothing here trusts its caller with memory."""
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t

from fastlogit._kernels cimport core

cnp.import_array()


class NotFinite(ValueError):
    """X gave a NaN or an infinity. Whoever catches this finds out where."""


class DuplicateEntries(ValueError):
    """A CSR row names a column twice, which matters to sums of squares."""


cdef int raise_faults(int faults) except -1:
    if faults & core.FL_BROKEN_CSR:
        raise ValueError(
            "X is not a valid CSR matrix: its indptr must never decrease, and its column indices "
            "must be at least 0 and below its width. X.check_format() names the fault."
        )
    if faults & core.FL_NOT_FINITE:
        raise NotFinite("X contains NaN or infinity.")
    if faults & core.FL_DUPLICATES:
        raise DuplicateEntries("X has duplicate entries.")
    return 0


cdef int dtype_code(cnp.ndarray array) noexcept:
    """The array's fl_dtype, or -1 if the core cannot read it in place."""
    cdef int number = cnp.PyArray_TYPE(array), size = cnp.PyArray_ITEMSIZE(array)
    if not (cnp.PyArray_ISALIGNED(array) and cnp.PyArray_ISNOTSWAPPED(array)):
        return -1
    if cnp.PyTypeNum_ISINTEGER(number):
        return (<int>core.FL_I8 + 2 * ((size > 1) + (size > 2) + (size > 4))
                + cnp.PyTypeNum_ISUNSIGNED(number))
    if number == cnp.NPY_DOUBLE:
        return core.FL_F64
    if number == cnp.NPY_FLOAT:
        return core.FL_F32
    if number == cnp.NPY_FLOAT16:
        return core.FL_F16
    return <int>core.FL_BOOL if number == cnp.NPY_BOOL else -1


def readable(array):
    """Whether this is a plain NumPy array of real numbers that the core can read in place."""
    return cnp.PyArray_CheckExact(array) and dtype_code(array) >= 0


cdef core.fl_dtype dtype_of(cnp.ndarray array) except *:
    cdef int code = dtype_code(array)
    if code < 0:
        raise TypeError(f"The kernels cannot read this array of {array.dtype} in place.")
    return <core.fl_dtype>code


cdef void *address(cnp.ndarray array, int dtype, fl_int size) except? NULL:
    """The data of a contiguous array of a given type, with at least `size` values."""
    if array is None:
        return NULL
    if not (cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), dtype)
            and cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_SIZE(array) >= size):
        raise TypeError(f"Expected {size} contiguous values of {cnp.PyArray_DescrFromType(dtype)}.")
    return cnp.PyArray_DATA(array)


cdef cnp.ndarray empty(fl_int n_rows, fl_int n_cols, int dtype):
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = n_rows, n_cols
    return cnp.PyArray_EMPTY(2, shape, dtype, 0)


cdef fl_column column_of(values, fl_int length, double scale) except *:
    if values is None:
        return fl_column(NULL, core.FL_F64, 0, scale)
    cdef cnp.ndarray array = values
    if array.ndim != 1 or array.shape[0] != length:
        raise ValueError(f"Expected {length} values, but got shape {values.shape}.")
    return fl_column(array.data, dtype_of(array), array.strides[0], scale)


cdef double stored_in_rows(const fl_matrix *X) noexcept:
    """About how many entries the rows in `index` hold, which may be far from the mean."""
    cdef fl_int step = 1 + X.n_rows // 256, i
    cdef double total = 0
    for i in range(0, X.n_rows, step):
        total += core.fl_integer_at(X.indptr, X.wide_indices, X.index[i] + 1)
        total -= core.fl_integer_at(X.indptr, X.wide_indices, X.index[i])
    return min(max(total * step, 0), <double>X.n_rows * X.n_cols)


cdef class Matrix:
    """A 2-D array or a CSR matrix, or just the rows of it that `index` lists. It copies nothing."""

    def __init__(self, source, cnp.ndarray index=None):
        cdef fl_matrix *view = &self.view
        cdef cnp.ndarray data, indices, indptr
        cdef fl_int i
        self.source, self.index = source, index
        if cnp.PyArray_Check(source):
            data = source
            if data.ndim != 2:
                raise ValueError(f"Expected a 2-D array, but got shape {source.shape}.")
            view.n_rows, view.n_cols = data.shape[0], data.shape[1]
            view.row_stride = data.strides[0]
            view.col_stride = data.strides[1] if view.n_cols > 1 else cnp.PyArray_ITEMSIZE(data)
        else:
            data, indices, indptr = self.buffers = source.data, source.indices, source.indptr
            view.n_rows, view.n_cols = source.shape
            view.wide_indices = cnp.PyArray_ITEMSIZE(indices) == 8
            view.n_stored = min(cnp.PyArray_SIZE(data), cnp.PyArray_SIZE(indices))
            if cnp.PyArray_SIZE(indptr) != view.n_rows + 1:
                raise_faults(core.FL_BROKEN_CSR)
            index_type = cnp.NPY_INT64 if view.wide_indices else cnp.NPY_INT32
            view.indices = address(indices, index_type, 0)
            view.indptr = address(indptr, index_type, 0)
            address(data, cnp.NPY_FLOAT if dtype_of(data) == core.FL_F32 else cnp.NPY_DOUBLE, 0)
        view.data, view.dtype = data.data, dtype_of(data)
        self.n_source_rows, self.n_visited = view.n_rows, view.n_stored
        if index is not None:
            view.index = <int64_t *>address(index, cnp.NPY_INT64, 0)
            view.n_rows = cnp.PyArray_SIZE(index)
            for i in range(view.n_rows):
                if not 0 <= view.index[i] < self.n_source_rows:
                    raise IndexError(f"X has no row {view.index[i]}.")
            if view.indptr != NULL:
                self.n_visited = stored_in_rows(view)

    @property
    def shape(self):
        return self.view.n_rows, self.view.n_cols

    @property
    def sparse(self):
        return self.view.indptr != NULL

    cpdef double n_values(self) noexcept:
        """How many values the visited rows store: an estimate, for some rows of a CSR matrix."""
        if self.view.indptr == NULL:
            return <double>self.view.n_rows * self.view.n_cols
        return self.n_visited

    cpdef double work(self, fl_int n_scores) noexcept:
        """The cost of a pass with n_scores scores a row."""
        cdef double per_value = 4 if self.view.dtype == core.FL_F32 else 8
        if self.view.indptr != NULL:
            per_value = 24
        return self.n_values() * per_value * (1 + n_scores / 4) + 64.0 * self.view.n_rows * n_scores


cdef class Problems:
    """Classification problems over the same rows, each given as a tuple.

    A tuple is (n_scores, labels, positive, weights, weight_scale, curvature): see fl_problem.
    Its `curvature` is None, or the pair of buffers `curvature` and `drawn`. A softmax's labels may
    be a matrix of probabilities.
    """

    def __init__(self, list problems, Matrix X, int loss=0):
        cdef fl_problem *item
        cdef fl_int n_rows = X.view.n_rows
        self.buffers, self.count = problems, len(problems)
        self.items = item = <fl_problem *>PyMem_Malloc(self.count * sizeof(fl_problem))
        if item == NULL:
            raise MemoryError()
        for n_scores, labels, positive, weights, scale, outputs in problems:
            curvature, drawn = outputs or (None, None)
            item.loss, item.n_scores, item.positive = loss, n_scores, positive
            item.class_stride, item.hessian = 0, NULL
            if n_scores > 1 and labels is not None and labels.ndim == 2:
                if labels.shape[1] != n_scores or not labels.strides[1] or drawn is not None:
                    raise ValueError(f"Expected {n_scores} distinct columns of probabilities.")
                item.class_stride, labels = labels.strides[1], labels[:, 0]
            item.labels = column_of(labels, X.n_source_rows, 1)
            item.weights = column_of(weights, X.n_source_rows, scale)
            item.pooled = curvature is None or curvature.size < item.n_scores * n_rows
            item.curvature = <float *>address(curvature, cnp.NPY_FLOAT, n_rows)
            item.drawn = <float *>address(drawn, cnp.NPY_FLOAT, 2 * core.FL_DRAWN * n_rows)
            self.n_scores += item.n_scores
            item += 1

    @staticmethod
    def of_hessian(cnp.ndarray weights not None, fl_int count, Matrix X not None, reach not None):
        """Problems that multiply `count` directions by one Hessian: see csrc/hessian.h.

        `weights` has a line for each score, and `reach` one for each direction.
        """
        cdef fl_int k = len(weights), i
        cdef Problems self = Problems(
            [(k, None, -1, None, 1, (reach[i], None)) for i in range(count)], X)
        for i in range(count):
            self.items[i].hessian = <double *>address(weights, cnp.NPY_DOUBLE, k * X.view.n_rows)
        self.buffers.append(weights)
        return self

    def __dealloc__(self):
        PyMem_Free(self.items)
