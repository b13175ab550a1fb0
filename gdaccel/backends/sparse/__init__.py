"""The passes over sparse blocks, for any library that multiplies a sparse matrix by a dense one."""
