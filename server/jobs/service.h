/* The thread that owns the store, the API's handlers, the scheduler and the workers. It has a libuv
 * loop of its own, so that state needs no locks and the HTTP loop never waits for a commit. These
 * functions are for the HTTP loop's thread. */
#pragma once

#include "api/api.h"
#include "server/config.h"
#include "server/mailbox.h"

#include <sys/queue.h>

typedef struct cal_service cal_service;

typedef enum {
    CAL_CLIENT_WAITS,
    CAL_CLIENT_HURRIED, /* its wait for a job is to end now */
    CAL_CLIENT_GONE,    /* nobody will read the answer */
} cal_client_state;

typedef struct cal_ticket {
    cal_call call;
    char request_id[24];
    cal_mailbox *return_to;          /* gets the ticket back, with the call answered */
    _Atomic cal_client_state client; /* call cal_service_review() after changing it */

    /* The service's own. */
    TAILQ_ENTRY(cal_ticket) link;
    cal_service *service;
    struct cal_work *work;
    uint64_t deadline_ms; /* of its wait, or of its task's head start */
    bool repeats;         /* its first task ended without answering the call */
} cal_ticket;

/* Borrows its arguments, and uses the store alone until it has stopped. */
cal_status cal_service_start(const cal_config *config, cal_store *store, cal_metrics *metrics,
                             cal_service **out, cal_error *err);

void cal_service_submit(cal_service *service, cal_ticket *ticket);

/* Makes the service look at the state of its tickets' clients. */
void cal_service_review(cal_service *service);

/* Starts no more jobs, and answers those who wait for one. */
void cal_service_drain(cal_service *service);

/* Interrupts what still runs, returns every ticket, joins the thread and frees the service. */
void cal_service_stop(cal_service *service);
