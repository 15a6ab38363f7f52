/* For the wheel, which links libtiff's archive. Defining this keeps the linker from taking
 * libtiff's own, and with it libjbig, which is under the GPL. */
#include <tiffio.h>

int TIFFInitJBIG(TIFF *tiff, int scheme);

int TIFFInitJBIG(TIFF *tiff, int scheme)
{
    (void)scheme;
    TIFFErrorExtR(tiff, "JBIG", "the wheel cannot read JBIG compression; save the image as PNG");
    return 0;
}
