/* Start-up, error text and the driver's log. */

typedef unsigned int CUlogIterator;

CUresult cuInit(unsigned int Flags);
CUresult cuDriverGetVersion(int *driverVersion);
CUresult cuGetErrorName(CUresult error, const char **pStr);
CUresult cuGetErrorString(CUresult error, const char **pStr);
CUresult cuLogsDumpToMemory(
    CUlogIterator *iterator, char *buffer, size_t *size, unsigned int flags);
