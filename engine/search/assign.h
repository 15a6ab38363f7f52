/* An option for every unit of a menu. */
#pragma once

#include "engine/search/menu.h"

/* Zero is empty. */
typedef struct {
    const cal_option **picks; /* by unit */
    cal_price total;
} cal_assignment;

void cal_assignment_clear(cal_assignment *assignment);
void cal_assignment_copy(const cal_menu *menu, cal_assignment *to, const cal_assignment *from);

/* What the menu's plan has. */
cal_assignment cal_assign_first(const cal_menu *menu);
/* The options whose total is worth least at these rates. Couplings make that a minimum cut between
 * the placed units and the others, so an island of integers too small to pay for its shores stays
 * in float. */
cal_assignment cal_assign(const cal_menu *menu, cal_price rates);

/* Spends the bytes that are left under a cap on the layers where they save most noise. */
void cal_assignment_fill(const cal_menu *menu, cal_assignment *assignment, cal_price rates,
                         double max_bytes);

/* Sets the total again, after a change of the picks or of the menu's prices. */
void cal_assignment_sum(const cal_menu *menu, cal_assignment *assignment);
/* Whether every layer has the same option in both. */
bool cal_assignments_agree(const cal_menu *menu, const cal_assignment *a, const cal_assignment *b);
bool cal_assignment_quantizes(const cal_menu *menu, const cal_assignment *assignment);
bool cal_assignment_has_few_bits(const cal_menu *menu, const cal_assignment *assignment);
