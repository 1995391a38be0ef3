/*
 * What libarchive is told about character sets: the linker sends its calls here. The C library
 * would read locales and load conversion modules from the sandbox's system. Names are taken to be
 * UTF-8, which needs no conversion, and any that are not are stored as bytes.
 *
 * A reader of other programs' tars must say ASCII instead. Converting a name then fails and leaves
 * its bytes, whereas converting it to UTF-8 would compose its accents, and so rename the file.
 */
#include "common/base.h"

#include <iconv.h>
#include <langinfo.h>

#ifndef CHARSET_NAME
#define CHARSET_NAME "UTF-8"
#endif

const char *charset_name(nl_item item) __asm__("__wrap_nl_langinfo");
iconv_t charset_open_converter(const char *to, const char *from) __asm__("__wrap_iconv_open");

const char *charset_name(nl_item item)
{
    return item == CODESET ? CHARSET_NAME : "";
}

iconv_t charset_open_converter(UNUSED const char *to, UNUSED const char *from)
{
    errno = EINVAL;
    return (iconv_t)-1; /* NOLINT(performance-no-int-to-ptr) */
}
