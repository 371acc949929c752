/* Tensors are contiguous, and images are [batch, channels, height, width]. A bias may be NULL. */
#include <math.h>
#include <stddef.h>

static void linear(float *y, const float *x, const float *weight, const float *bias,
                   long rows, long outputs, long inputs) {
    for (long row = 0; row < rows; row++)
        for (long o = 0; o < outputs; o++) {
            float sum = bias ? bias[o] : 0;
            for (long i = 0; i < inputs; i++) sum += x[row * inputs + i] * weight[o * inputs + i];
            y[row * outputs + o] = sum;
        }
}

static void conv2d(float *restrict y, const float *x, const float *weight, const float *bias,
                   long batch, long channels, long h, long w, long outputs, long yh, long yw,
                   long kh, long kw, long sh, long sw, long ph, long pw, long dh, long dw,
                   long groups) {
    long inputs = channels / groups;
    for (long n = 0; n < batch; n++)
        for (long o = 0; o < outputs; o++, y += yh * yw) {
            const float *group = x + (n * channels + o / (outputs / groups) * inputs) * h * w;
            for (long at = 0; at < yh * yw; at++) y[at] = bias ? bias[o] : 0;
            for (long tap = 0; tap < inputs * kh * kw; tap++) {
                const float *plane = group + tap / (kh * kw) * h * w;
                float factor = weight[o * inputs * kh * kw + tap];
                long top = tap / kw % kh * dh - ph, left = tap % kw * dw - pw;
                /* The output columns whose tap lies inside the plane. */
                long first = left < 0 ? (sw - 1 - left) / sw : 0;
                long end = left < w ? (w - 1 - left) / sw + 1 : 0;
                if (end > yw) end = yw;
                for (long i = 0, row = top; i < yh && row < h; i++, row += sh)
                    if (row >= 0)
                        for (long j = first; j < end; j++)
                            y[i * yw + j] += factor * plane[row * w + left + j * sw];
            }
        }
}

static void max_pool2d(float *y, const float *x, long planes, long h, long w, long yh, long yw,
                       long kh, long kw, long sh, long sw, long ph, long pw, long dh, long dw) {
    for (long plane = 0; plane < planes; plane++, x += h * w)
        for (long at = 0; at < yh * yw; at++) {
            float most = -INFINITY;
            for (long tap = 0; tap < kh * kw; tap++) {
                long row = at / yw * sh - ph + tap / kw * dh;
                long column = at % yw * sw - pw + tap % kw * dw;
                if (row < 0 || row >= h || column < 0 || column >= w) continue;
                float value = x[row * w + column];
                if (value > most || isnan(value)) most = value;
            }
            *y++ = most;
        }
}

static void row_means(float *y, const float *x, long rows, long columns) {
    for (long row = 0; row < rows; row++) {
        double sum = 0;
        for (long i = 0; i < columns; i++) sum += x[row * columns + i];
        y[row] = sum / columns;
    }
}
